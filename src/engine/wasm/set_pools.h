/* A pool of Python workers for each set of packages in use. Safe to use from many threads.
 *
 * A worker maps one set before it confines itself, so it can never show another. Beyond a few sets, those that have
 * been idle longest lose their workers. */
#pragma once

#include "confine/pool.h"

#define WORKER_PROGRAM "cloche-worker"

struct set_pools {
    pthread_mutex_t lock;
    const char *folder;
    struct set_pool *first; /* the one borrowed last */
};

/* `folder` must outlast the pools. */
void set_pools_init(struct set_pools *pools, const char *folder);
void set_pools_destroy(struct set_pools *pools);

/* The pool for the pack at that path, which lasts until it is returned. */
MUST_CHECK struct pool *set_pools_borrow(struct set_pools *pools, const char *pack, struct error *error);
void set_pools_return(struct set_pools *pools, struct pool *pool);
