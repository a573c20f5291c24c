/* Follows a guest's path through a tree. ".." stops at the root, and links are resolved in the same tree. */
#pragma once

#include "engine/wasm/worker/tree.h"

struct place {
    struct node *node;   /* NULL if only the last name is missing */
    struct node *folder; /* NULL if the path ends in "." or "..", or is the root */
    struct tree_entry *entry;
    struct slice name; /* borrowed from the path, or from a link */
    bool wants_folder; /* the path ends in a slash */

    /* If not 0, the path leads into a mount, and only the broker can follow the rest: these parts, joined. */
    uint64_t mount;
    struct slice beyond[3];
};

/* Whether `path` is one at all: not empty, not too long, UTF-8 with no NUL. */
MUST_CHECK enum wasi_errno lookup_check(struct slice path);

MUST_CHECK enum wasi_errno lookup(const struct tree *tree, struct node *start, struct slice path, bool follow,
                                  struct place *place);
