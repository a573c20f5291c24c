/* Turns a run's or a sandbox's review mounts into views of a workspace, and keeps what is left in them at the end. */
#pragma once

#include "wire/zygote.h"
#include "workspace/layer.h"

/* Beyond this many kept by one tree of tokens, it can start no more. */
#define MAX_KEPT_BY_TOKEN 100

struct run;

/* Zeroed, there are none. */
struct private_mounts {
    struct workspace *workspace;     /* set beforehand to resume it */
    struct layer *layers[MAX_VIEWS]; /* the first is the run's own, and the rest are for forks that share its process */
    size_t count;
};

/* With the grants made and the engine chosen. `id` names a new workspace. */
MUST_CHECK bool private_mounts_open(struct run *run, const char *id, struct error *error);

/* Whether anything in the layer is still to be reviewed, or there is no telling. */
bool layer_has_changes(struct layer *layer);

/* Once no guest is left. If the first layer has changes they are kept, and `kept` is set to their id. */
void private_mounts_close(struct private_mounts *mounts, char kept[WORKSPACE_ID_SIZE]);

/* The same, without looking: what has been marked as kept stays. */
void private_mounts_free(struct private_mounts *mounts);
