/* A walk over all that a folder holds, in the order of the names' bytes. It follows no link. */
#pragma once

#include <sys/stat.h>

#include "base/digest.h"
#include "base/error.h"

#define MAX_TREE_DEPTH 64

struct tree_entry {
    int at; /* the folder that holds it */
    const char *name;
    struct slice path; /* from the top of the walk; it ends in a NUL */
    struct stat status;
    bool is_skipped; /* set by the visitor, for a folder that is not to be entered */
};

static inline bool is_same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Whether what this folder holds might lie too deep. */
bool tree_is_at_limit(const struct tree_entry *entry);

typedef bool tree_visitor(void *context, struct tree_entry *entry, struct error *error);

/* Visits a folder before what it holds. What cannot be read, or lies too deep, is an invalid request. */
MUST_CHECK bool tree_walk(int folder, tree_visitor *visit, void *context, struct error *error);

/* The same, for a folder that is being changed meanwhile: what has gone by the time that it is reached is left out. */
MUST_CHECK bool tree_walk_changing(int folder, tree_visitor *visit, void *context, struct error *error);

/* Hashes the regular file `name`, which must hold `size` bytes, and writes them to `copy` unless that is -1. `flags`
 * are added to those of openat(). Sets errno on failure: ESTALE if it is not such a file. */
MUST_CHECK bool tree_hash_file(int at, const char *name, int flags, uint64_t size, int copy, struct digest *digest);

/* Removes what it can of a file or a folder, however deep that is and whatever its modes. */
void tree_remove(int at, const char *name);
