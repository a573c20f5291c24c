#include "confine/pool.h"

#define MAX_IDLE 64
#define MAX_IDLE_SPECIALISTS 32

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

static struct helper *pop(struct pool *pool, bool must_be_unused, const struct digest *speciality)
{
    pthread_mutex_lock(&pool->lock);
    struct helper **link = &pool->idle;
    while (speciality && *link && strcmp((*link)->speciality.hex, speciality->hex) != 0)
        link = &(*link)->next;
    if (!speciality || !*link)
        link = find(pool, must_be_unused);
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
    for (struct helper *helper = pop(pool, false, NULL); helper; helper = pop(pool, false, NULL))
        helper_free(helper);
    buffer_free(&pool->program);
    pthread_mutex_destroy(&pool->lock);
}

static struct helper *spawn(const struct pool *pool, struct error *error)
{
    char *argv[] = {(char *)buffer_text(&pool->program), (char *)pool->folder, (char *)pool->kind, NULL};
    return helper_spawn(argv, error);
}

static struct helper *take(struct pool *pool, bool must_be_unused, const struct digest *speciality, bool allow_weaker,
                           int cancel, struct error *error)
{
    for (;;) {
        struct helper *helper = pop(pool, must_be_unused, speciality);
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
    return take(pool, false, NULL, allow_weaker, cancel, error);
}

struct helper *pool_take_unused(struct pool *pool, bool allow_weaker, int cancel, struct error *error)
{
    return take(pool, true, NULL, allow_weaker, cancel, error);
}

struct helper *pool_take_specialist(struct pool *pool, const struct digest *speciality, bool allow_weaker, int cancel,
                                    struct error *error)
{
    struct helper *helper = take(pool, true, speciality, allow_weaker, cancel, error);
    if (helper)
        helper->speciality = *speciality;
    return helper;
}

static void keep(struct pool *pool, struct helper *helper)
{
    frame_reader_compact(&helper->channel.in);
    helper->was_idle = true;
    pthread_mutex_lock(&pool->lock);
    helper->next = pool->idle;
    pool->idle = helper;
    struct helper *oldest = NULL;
    if (pool->idle_count < (helper->speciality.hex[0] ? MAX_IDLE_SPECIALISTS : MAX_IDLE)) {
        pool->idle_count++;
    } else {
        struct helper **link = &pool->idle;
        while ((*link)->next)
            link = &(*link)->next;
        oldest = *link;
        *link = NULL;
    }
    pthread_mutex_unlock(&pool->lock);
    helper_free(oldest);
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
