/* Idle helpers of one kind. Safe to use from many threads.
 *
 * Taking never waits for another user: with none idle, it starts one. So the number of helpers follows the
 * number of callers, and a run that waits on another run cannot deadlock. */
#pragma once

#include <pthread.h>

#include "confine/helper.h"

struct pool {
    pthread_mutex_t lock;
    struct buffer program;
    const char *folder;
    const char *kind;
    struct helper *idle;
    size_t idle_count;
};

/* Helpers will be run as `folder`/`program` `folder` `kind`. Both strings must outlast the pool. */
void pool_init(struct pool *pool, const char *folder, const char *program, const char *kind);
void pool_destroy(struct pool *pool);

/* Returns a helper that is ready and confined. Give it back, or free it. */
MUST_CHECK struct helper *pool_take(struct pool *pool, bool allow_weaker, int cancel, struct error *error);
void pool_give(struct pool *pool, struct helper *helper);

/* Starts a helper if none is idle, without waiting for it. A failure shows at the next pool_take(). */
void pool_warm(struct pool *pool);

/* For a pool in which a helper that has served is good only for the same again: one that has done this work, or else an
 * unused one. Such a pool keeps those that were used last. */
MUST_CHECK struct helper *pool_take_specialist(struct pool *pool, const struct digest *speciality, bool allow_weaker,
                                               int cancel, struct error *error);

/* The same as pool_take() and pool_warm(), for a helper that has never been used. */
MUST_CHECK struct helper *pool_take_unused(struct pool *pool, bool allow_weaker, int cancel, struct error *error);
void pool_warm_unused(struct pool *pool);
