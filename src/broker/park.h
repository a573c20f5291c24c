/* The time that a run has stood still, waiting for a person. Several of its sandboxes may be waiting at once. */
#pragma once

#include <pthread.h>

#include "base/clock.h"
#include "base/scope.h"

/* A zeroed struct is ready. */
struct park {
    bool may_park; /* set before the run starts */
    pthread_mutex_t lock;
    unsigned waiting;
    uint64_t since;
    uint64_t total;
};

static inline void park_begin(struct park *park)
{
    pthread_mutex_lock(&park->lock);
    if (park->waiting++ == 0)
        park->since = clock_now();
    pthread_mutex_unlock(&park->lock);
}

static inline void park_end(struct park *park)
{
    pthread_mutex_lock(&park->lock);
    if (--park->waiting == 0)
        park->total += clock_now() - park->since;
    pthread_mutex_unlock(&park->lock);
}

/* With a wait that is still going on. */
static inline uint64_t park_total(struct park *park)
{
    if (!park->may_park)
        return 0;
    pthread_mutex_lock(&park->lock);
    uint64_t total = park->total + (park->waiting ? clock_now() - park->since : 0);
    pthread_mutex_unlock(&park->lock);
    return total;
}
