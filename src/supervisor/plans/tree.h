/* A folder that a plan mounts: measuring it, copying it, and naming it by its listing. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* What each file, folder or link is taken to cost on disk, besides its contents. */
#define ENTRY_COST (4 * KILOBYTE)

/* Set the first three members, and zero the rest. */
struct plan_tree {
    uint64_t most_size;
    uint64_t most_entries;
    int cancel;

    uint64_t size;
    uint64_t entries;
    struct buffer listing; /* a line for each entry: see frozen_tree_next() */
};

struct plan_entry {
    char kind; /* d for a folder, f for a file, x for one that is executable, l for a link */
    struct slice size;
    struct slice path;
    struct slice detail; /* a file's SHA-256, or a link's target */
};

/* Each refuses anything but files, folders and links, and more than the limits. Measuring makes no listing. */
MUST_CHECK bool plan_tree_measure(struct plan_tree *tree, int folder, struct error *error);
MUST_CHECK bool plan_tree_list(struct plan_tree *tree, int folder, struct error *error);

/* Lists it as it copies it into the empty folder `copy`, readable by all and synced. A link that leads out is refused.
 */
MUST_CHECK bool plan_tree_copy(struct plan_tree *tree, int folder, int copy, struct error *error);

/* Takes the next entry from a listing. */
struct plan_entry plan_tree_next(struct slice *listing);

static inline const char *plan_entry_kind(struct plan_entry entry)
{
    return entry.kind == 'd' ? "folder" : entry.kind == 'l' ? "link" : entry.kind == 'x' ? "program" : "file";
}
