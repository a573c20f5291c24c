#include "confine/pool.h"

#define MAX_IDLE 64

void pool_init(struct pool *pool, const char *folder, const char *program, const char *kind)
{
    *pool = (struct pool){.lock = PTHREAD_MUTEX_INITIALIZER, .folder = folder, .kind = kind};
    buffer_format(&pool->program, "%s/%s", folder, program);
}

/* The link to an idle helper that will do, or to NULL. Unused ones are spared for those who need them. */
static struct helper **find(struct pool *pool, bool must_be_unused)
{
    struct helper **link = &pool->idle;
    while (*link && (*link)->has_served == must_be_unused)
        link = &(*link)->next;
    return *link || must_be_unused ? link : &pool->idle;
}

static struct helper *pop(struct pool *pool, bool must_be_unused)
{
    pthread_mutex_lock(&pool->lock);
    struct helper **link = find(pool, must_be_unused);
    struct helper *helper = *link;
    if (helper) {
        *link = helper->next;
        pool->idle_count--;
    }
    pthread_mutex_unlock(&pool->lock);
    return helper;
}

void pool_destroy(struct pool *pool)
{
    for (struct helper *helper = pop(pool, false); helper; helper = pop(pool, false))
        helper_free(helper);
    buffer_free(&pool->program);
    pthread_mutex_destroy(&pool->lock);
}

static struct helper *spawn(const struct pool *pool, struct error *error)
{
    char *argv[] = {(char *)buffer_text(&pool->program), (char *)pool->folder, (char *)pool->kind, NULL};
    return helper_spawn(argv, error);
}

static struct helper *take(struct pool *pool, bool must_be_unused, bool allow_weaker, int cancel, struct error *error)
{
    for (;;) {
        struct helper *helper = pop(pool, must_be_unused);
        if (!helper)
            helper = spawn(pool, error);
        if (!helper || helper_await(helper, allow_weaker, cancel, error))
            return helper;
        bool try_another = helper->was_idle && error->type == ERROR_INTERNAL;
        helper_free(helper);
        if (!try_another)
            return NULL;
        *error = (struct error){0};
    }
}

struct helper *pool_take(struct pool *pool, bool allow_weaker, int cancel, struct error *error)
{
    return take(pool, false, allow_weaker, cancel, error);
}

struct helper *pool_take_unused(struct pool *pool, bool allow_weaker, int cancel, struct error *error)
{
    return take(pool, true, allow_weaker, cancel, error);
}

static void keep(struct pool *pool, struct helper *helper)
{
    frame_reader_compact(&helper->channel.in);
    helper->was_idle = true;
    pthread_mutex_lock(&pool->lock);
    bool kept = pool->idle_count < MAX_IDLE;
    if (kept) {
        helper->next = pool->idle;
        pool->idle = helper;
        pool->idle_count++;
    }
    pthread_mutex_unlock(&pool->lock);
    if (!kept)
        helper_free(helper);
}

void pool_give(struct pool *pool, struct helper *helper)
{
    helper->has_served = true;
    keep(pool, helper);
}

static void warm(struct pool *pool, bool must_be_unused)
{
    pthread_mutex_lock(&pool->lock);
    bool empty = !*find(pool, must_be_unused);
    pthread_mutex_unlock(&pool->lock);
    struct error ignored;
    struct helper *helper = empty ? spawn(pool, &ignored) : NULL;
    if (helper)
        keep(pool, helper);
}

void pool_warm(struct pool *pool)
{
    warm(pool, false);
}

void pool_warm_unused(struct pool *pool)
{
    warm(pool, true);
}
