/* A workspace keeps on disk what a run or a live sandbox does to its review mounts, and a persistent sandbox's own
 * folders. It is a folder in Cloche's home, locked while it is in use, and it outlasts its process if that is killed.
 *
 *     ID/workspace.json          which folders it has
 *     ID/FOLDER/baseline         what the host's folder held at the start
 *     ID/FOLDER/LAYER/upper      what one sandbox has changed: layer 0, and another for each fork or snapshot
 *     ID/FOLDER/LAYER/settled    what has been applied or discarded since */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "model/request/mounts.h"
#include "workspace/table.h"

#define WORKSPACE_ID_SIZE 33

struct workspace_folder {
    struct buffer host; /* empty for one of the sandbox's own */
    struct buffer guest;
    int source;   /* the host's folder, or -1 */
    bool is_copy; /* there is no overlay, and `upper` has all of it */
    struct table baseline;
};

struct workspace {
    char id[WORKSPACE_ID_SIZE];
    struct buffer path;
    int top;
    uint64_t created;      /* by the clock that stamps files */
    struct buffer token;   /* its line of ids; empty for a local caller */
    struct buffer system;  /* as in struct link_bounds */
    struct buffer guarded; /* the same kind of list: host paths that Cloche reads or runs, or a link of note leads to */
    struct workspace_folder folders[MAX_MOUNTS];
    size_t count;
    bool is_persistent;
    bool is_reopened;
    bool is_kept;            /* when it is freed, its first layer stays */
    atomic_bool is_released; /* another process may have it, so nothing is removed from it */
    atomic_size_t layer_count;
};

#define SCOPED_WORKSPACE __attribute__((cleanup(workspace_free))) struct workspace *

static inline size_t workspace_count_reviewed(const struct workspace *workspace)
{
    size_t count = 0;
    for (size_t i = 0; i < workspace->count; i++)
        count += workspace->folders[i].host.length > 0;
    return count;
}

/* The folder that holds them all. */
MUST_CHECK bool workspaces_find(struct buffer *path, struct error *error);

/* An empty one. Add its folders, and then save it. NULL on failure. */
MUST_CHECK struct workspace *workspace_make(const char *id, struct error *error);

/* One with a new id, and the same folders and baselines. */
MUST_CHECK struct workspace *workspace_make_like(const struct workspace *model, struct error *error);

/* Notes what the mount's folder holds. One with no host is the sandbox's own. */
MUST_CHECK bool workspace_add(struct workspace *workspace, const struct mount *mount, int cancel, struct error *error);
MUST_CHECK bool workspace_save(const struct workspace *workspace, struct error *error);

/* One that was kept. It is `not_found` if there is none, and `busy` if it is in use, unless `only_looks`. */
MUST_CHECK struct workspace *workspace_open(struct slice id, bool only_looks, struct error *error);

/* For one that is only looked at. The second is in seconds since 1970. */
bool workspace_is_in_use(const struct workspace *workspace);
uint64_t workspace_last_used(const struct workspace *workspace);

/* Appends the id of each, with a NUL after it, the newest first. */
MUST_CHECK bool workspaces_list(struct buffer *ids, struct error *error);

/* Finds the one id that starts so. */
MUST_CHECK bool workspaces_complete(struct slice start, char id[WORKSPACE_ID_SIZE], struct error *error);

/* Empty for a local caller's. */
struct slice workspace_token_id(const struct workspace *workspace);

/* Until it is saved again, no other process finds it. */
void workspace_unlist(const struct workspace *workspace);

/* Removes what a process that was killed has left of one that it was making or removing. */
void workspace_remove_remains(struct slice id);

/* Unlocks it. With `is_done`, all but the first layer go, and so does that unless it is kept. */
void workspace_release(struct workspace *workspace, bool is_done);

/* Locks it again, or is `busy`. */
MUST_CHECK bool workspace_claim(struct workspace *workspace, struct error *error);
void workspace_empty_own_folders(const struct workspace *workspace);

/* Removes all but the first. */
void workspace_drop_layers(const struct workspace *workspace);

/* Removes it from the disk, unless it is kept. */
void workspace_free(struct workspace **held);
