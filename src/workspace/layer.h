/* One sandbox's part of a workspace. Its view of a folder is an overlay of the host's, which a helper mounts in a
 * namespace of its own and hands over as a descriptor. Every engine then takes that for a writable mount. Where the
 * kernel gives no overlay, the view is a copy. */
#pragma once

#include "workspace/workspace.h"

struct layer_part {
    int upper;
    int view; /* -1 until it is mounted */
    struct table settled;
};

struct layer {
    struct workspace *workspace;
    size_t number;
    struct layer_part parts[MAX_MOUNTS]; /* one for each of the workspace's folders */
    int namespaces[NAMESPACE_COUNT];     /* which hold its overlays */
    bool is_filled;
};

#define SCOPED_LAYER __attribute__((cleanup(layer_free))) struct layer *

/* The workspace's first, as it was left, with no views. NULL on failure. */
MUST_CHECK struct layer *layer_open(struct workspace *workspace, struct error *error);

/* Makes `count` layers with views, numbered from `first`, in one namespace. `libexec` holds the helper. The first layer
 * of a new workspace decides which folders are copies. Free those that are not NULL either way. */
MUST_CHECK bool layers_mount(struct workspace *workspace, size_t first, size_t count, const char *libexec,
                             struct layer **layers, struct error *error);

/* Before a new layer's first use: copies in what an overlay could not change, or everything. */
MUST_CHECK bool layer_fill(struct layer *layer, int cancel, struct error *error);

/* What is known of a path: what has been settled, or else the baseline. */
struct record layer_recall(const struct layer *layer, size_t folder, struct slice path);

/* Replaces what has been settled in one folder. */
MUST_CHECK bool layer_settle(struct layer *layer, size_t folder, const struct table_draft *table, struct error *error);

/* Reads that again, after another process has had the workspace. */
MUST_CHECK bool layer_reload(struct layer *layer, struct error *error);

/* Any but the first is removed from the disk. */
void layer_free(struct layer **held);
