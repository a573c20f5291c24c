#include "engine/wasm/set_pools.h"

#include <stdio.h>

#define MAX_SETS 8
#define KIND_PREFIX "python:"

struct set_pool {
    struct pool pool;
    size_t borrowers;
    struct set_pool *next;
    char kind[];
};

static void free_all(struct set_pool *list)
{
    for (struct set_pool *next = NULL; list; list = next) {
        next = list->next;
        pool_destroy(&list->pool);
        free(list);
    }
}

void set_pools_init(struct set_pools *pools, const char *folder)
{
    *pools = (struct set_pools){PTHREAD_MUTEX_INITIALIZER, folder};
}

void set_pools_destroy(struct set_pools *pools)
{
    free_all(pools->first);
    pthread_mutex_destroy(&pools->lock);
}

/* The result is not in the list. */
static struct set_pool *take_or_make(struct set_pools *pools, const char *pack)
{
    for (struct set_pool **link = &pools->first; *link; link = &(*link)->next) {
        struct set_pool *set = *link;
        if (strcmp(set->kind + strlen(KIND_PREFIX), pack) == 0) {
            *link = set->next;
            return set;
        }
    }
    size_t size = sizeof KIND_PREFIX + strlen(pack);
    struct set_pool *set = calloc(1, sizeof *set + size);
    if (set) {
        snprintf(set->kind, size, KIND_PREFIX "%s", pack);
        pool_init(&set->pool, pools->folder, WORKER_PROGRAM, set->kind);
    }
    return set;
}

struct pool *set_pools_borrow(struct set_pools *pools, const char *pack, struct error *error)
{
    pthread_mutex_lock(&pools->lock);
    struct set_pool *set = take_or_make(pools, pack);
    if (set) {
        set->borrowers++;
        set->next = pools->first;
        pools->first = set;
    }
    pthread_mutex_unlock(&pools->lock);
    if (!set)
        fail_no_memory(error);
    return set ? &set->pool : NULL;
}

void set_pools_return(struct set_pools *pools, struct pool *pool)
{
    struct set_pool *evicted = NULL;
    size_t place = 0;
    pthread_mutex_lock(&pools->lock);
    for (struct set_pool **link = &pools->first; *link;) {
        struct set_pool *set = *link;
        set->borrowers -= &set->pool == pool;
        if (++place <= MAX_SETS || set->borrowers) {
            link = &set->next;
            continue;
        }
        *link = set->next;
        set->next = evicted;
        evicted = set;
    }
    pthread_mutex_unlock(&pools->lock);
    /* Killing workers takes too long to do under the lock. */
    free_all(evicted);
}
