/* The templates that are warm, each in its zygote, and the sandboxes that have been ordered from them ahead of need.
 * Safe to use from many threads. */
#pragma once

#include <stdatomic.h>

#include "confine/helper.h"
#include "engine/process/cgroups.h"

#define SPARE_COUNT 2

/* A sandbox that has been ordered. */
struct allocation {
    int link;
    uint64_t cgroup;
    bool was_spare; /* it may have died unnoticed */
};

struct template
{
    struct buffer blueprint;
    uint64_t made;
    struct template *next; /* this, `users` and `is_retired` are under the lock of them all */
    size_t users;
    bool is_retired;
    atomic_bool is_warm;
    _Atomic uint64_t stalled; /* while it starts: for how long it has made no progress, as its zygote last said */

    pthread_mutex_t lock;
    struct helper *zygote;
    struct buffer sources; /* as in FRAME_SOURCES; fixed once it is warm */
    struct buffer stamp;   /* a resident's, of those */
    bool is_stamped;       /* none had changed since it began */
    uint64_t served;
    struct allocation spares[SPARE_COUNT]; /* oldest first */
    size_t spare_count;
};

struct templates {
    pthread_mutex_t lock;
    struct buffer program;
    struct template *first; /* latest used first */
    bool has_looked_for_cgroups;
    struct cgroups cgroups;
};

void templates_init(struct templates *templates, const char *folder);
void templates_destroy(struct templates *templates);
bool templates_have_cgroups(struct templates *templates);

/* Returns the template, warm. Give it back once its sandbox is gone. Warming is not the run's time, so it may outlast
 * the run's `timeout`; but one that stalls for that long is a `timeout`. It is ended once nobody waits for it. */
MUST_CHECK struct template *template_take(struct templates *templates, struct slice blueprint, bool allow_weaker,
                                          uint64_t timeout, int cancel, struct error *error);

/* Starts it, unless it has been, and does not wait. Nothing would end one that hangs. */
void template_expect(struct templates *templates, struct slice blueprint);

/* With `has_failed`, it is ended once nothing uses it, and another takes its place. */
void template_give(struct templates *templates, struct template *template, bool has_failed);

/* A spare, if there is one and the order has no mounts. The order's descriptors are closed. */
MUST_CHECK bool template_order(struct templates *templates, struct template *template, struct order *order,
                               struct allocation *allocation, struct error *error);

/* Orders spares, once the template has shown that it will be used more than once. */
void template_restock(struct templates *templates, struct template *template);
