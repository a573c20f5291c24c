/* A cgroup for each sandbox, made beneath this process's own where that is delegated to it. Safe from many threads.
 *
 * One whose sandbox has been seen to go is used again, since it holds nothing and making one is slow. */
#pragma once

#include <pthread.h>

#include "base/error.h"
#include "wire/zygote.h"

struct hierarchy {
    int folder; /* ours, and locked for as long as it is in use */
    struct buffer path;
};

struct cgroups {
    pthread_mutex_t lock;
    uint64_t version; /* 0 if there are none to be had */
    struct hierarchy memory;
    struct hierarchy cpu; /* under version 1 only */
    uint64_t made;
    struct buffer unused; /* their numbers */
};

/* `membership` is the text of /proc/self/cgroup, and `root` where the hierarchies are mounted. */
void cgroups_open(struct cgroups *cgroups, struct slice membership, const char *root);
void cgroups_close(struct cgroups *cgroups);

/* Opens one's files into the order. `*number` is 0 if there are none to be had. */
MUST_CHECK bool cgroups_take(struct cgroups *cgroups, struct order *order, uint64_t *number, struct error *error);
void cgroups_give(struct cgroups *cgroups, uint64_t number, bool is_empty);
