/* The snapshots that are loaded, and the machines that have been restored from them ahead of need. Safe to use from
 * many threads. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/vm/snapshots.h"

#define VM_SPARE_COUNT 2

struct spare_pool {
    struct buffer name;
    struct spare_pool *next; /* this and `users` are under the stock's lock */
    size_t users;
    atomic_bool is_filled; /* a machine that was saved has read all of its memory, which then has no holes */

    pthread_mutex_t lock;
    bool is_loaded;
    struct error hang; /* the latest `timeout` in making it, for those who waited meanwhile with no more patience */
    uint64_t hung_at;
    uint64_t hung_for;
    struct snapshot snapshot;
    enum language language;
    uint64_t served;
    struct monitor spares[VM_SPARE_COUNT]; /* oldest first */
    size_t spare_count;
};

struct spares {
    pthread_mutex_t lock;
    struct spare_pool *first; /* latest used first */
};

/* Returns the pool, loaded. Give it back once its machine is gone. */
MUST_CHECK struct spare_pool *spares_take(struct spares *spares, const struct snapshot_order *order, int cancel,
                                          struct error *error);
void spares_give(struct spares *spares, struct spare_pool *pool);
void spares_free(struct spares *spares);

/* A machine that has run no guest's code: a spare, which has a FRAME_READY to come, or else a new one. Close it either
 * way. */
MUST_CHECK bool spare_pool_take(struct spare_pool *pool, struct monitor *monitor, bool *was_spare, struct error *error);

/* Restores spares, once the snapshot has shown that it will be used more than once. */
void spare_pool_restock(struct spare_pool *pool);
