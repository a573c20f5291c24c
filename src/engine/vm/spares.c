#include "engine/vm/spares.h"

#include "base/thread.h"
#include "wire/init.h"

#define MAX_IDLE 4

static void free_all(struct spare_pool *pool)
{
    for (struct spare_pool *next = NULL; pool; pool = next) {
        next = pool->next;
        for (size_t i = 0; i < pool->spare_count; i++)
            monitor_close(&pool->spares[i]);
        if (pool->is_loaded)
            snapshot_close(&pool->snapshot);
        buffer_free(&pool->name);
        free(pool);
    }
}

void spares_free(struct spares *spares)
{
    free_all(spares->first);
}

static struct spare_pool *find(struct spares *spares, struct buffer *name)
{
    struct spare_pool **link = &spares->first;
    while (*link && !slice_equals(buffer_slice(&(*link)->name), buffer_slice(name)))
        link = &(*link)->next;
    struct spare_pool *pool = *link;
    if (pool) {
        *link = pool->next;
    } else if ((pool = malloc(sizeof *pool))) {
        *pool = (struct spare_pool){*name, .lock = PTHREAD_MUTEX_INITIALIZER};
        *name = (struct buffer){0};
    }
    if (pool) {
        pool->next = spares->first;
        spares->first = pool;
        pool->users++;
    }
    return pool;
}

/* Its disk of packages is read from the store, which may have dropped it. */
static bool load(struct spare_pool *pool, const struct snapshot_order *order, uint64_t asked_at, int cancel,
                 struct error *error)
{
    if (pool->is_loaded && (!order->site || access(pool->snapshot.packages.data, F_OK) == 0))
        return true;
    if (asked_at < pool->hung_at && order->timeout <= pool->hung_for) {
        *error = pool->hang;
        return false;
    }
    if (pool->is_loaded)
        snapshot_close(&pool->snapshot);
    pool->language = order->language;
    pool->is_loaded = snapshot_open(&pool->snapshot, order, cancel, error);
    if (!pool->is_loaded)
        snapshot_close(&pool->snapshot);
    if (!pool->is_loaded && error->type == ERROR_TIMEOUT) {
        pool->hang = *error;
        pool->hung_at = clock_now();
        pool->hung_for = order->timeout;
    }
    return pool->is_loaded;
}

struct spare_pool *spares_take(struct spares *spares, const struct snapshot_order *order, int cancel,
                               struct error *error)
{
    SCOPED_BUFFER struct buffer name = {0};
    snapshot_name(order, &name);
    pthread_mutex_lock(&spares->lock);
    struct spare_pool *pool = name.failed ? NULL : find(spares, &name);
    pthread_mutex_unlock(&spares->lock);
    if (!pool) {
        fail_no_memory(error);
        return NULL;
    }
    uint64_t asked_at = clock_now();
    bool is_loaded = thread_lock(&pool->lock, cancel) == 0 || fail(error, ERROR_CANCELLED, "the run was cancelled");
    if (is_loaded) {
        is_loaded = load(pool, order, asked_at, cancel, error);
        pthread_mutex_unlock(&pool->lock);
    }
    if (!is_loaded)
        spares_give(spares, pool);
    return is_loaded ? pool : NULL;
}

void spares_give(struct spares *spares, struct spare_pool *pool)
{
    struct spare_pool *ended = NULL;
    size_t idle = 0;
    pthread_mutex_lock(&spares->lock);
    pool->users--;
    for (struct spare_pool **link = &spares->first; *link;) {
        struct spare_pool *one = *link;
        if (one->users || (!one->is_filled && ++idle <= MAX_IDLE)) {
            link = &one->next;
            continue;
        }
        *link = one->next;
        one->next = ended;
        ended = one;
    }
    pthread_mutex_unlock(&spares->lock);
    free_all(ended);
}

static bool restore(const struct spare_pool *pool, struct monitor *monitor, struct error *error)
{
    const struct snapshot *snapshot = &pool->snapshot;
    *monitor = MONITOR_NONE;
    return (pool->is_loaded || fail(error, ERROR_INTERNAL, "the snapshot could not be loaded again")) &&
           monitor_restore(monitor, &snapshot->hardware, snapshot->memory, snapshot->state, error);
}

bool spare_pool_take(struct spare_pool *pool, struct monitor *monitor, bool *was_spare, struct error *error)
{
    pthread_mutex_lock(&pool->lock);
    pool->served++;
    *was_spare = pool->spare_count;
    if (*was_spare) {
        *monitor = pool->spares[0];
        memmove(pool->spares, pool->spares + 1, --pool->spare_count * sizeof *monitor);
    }
    bool is_taken = *was_spare || restore(pool, monitor, error);
    pthread_mutex_unlock(&pool->lock);
    return is_taken;
}

/* A no-op of Cloche's own, in the snapshot's second sandbox. It has the pages faulted in and, under emulation, the code
 * translated. */
static void write_rehearsal(struct buffer *out, enum language language)
{
    const char *const fields[] = {"{\"name\":\"main\",\"ram\":536870912,\"max_processes\":64}",
                                  language == LANGUAGE_SHELL ? "true" : "1+1", "", "", ""};
    size_t rehearsal = frame_begin(out, FRAME_REHEARSE);
    launch_write(out, &(struct launch){30 * SECOND, 30 * SECOND, .ram = 512 * MEGABYTE, 256 * MEGABYTE, 64});
    size_t channel = frame_begin(out, FRAME_CHANNEL);
    size_t run = frame_begin(out, FRAME_RUN);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        frame_put_bytes(out, slice_of(fields[i]));
    frame_end(out, run);
    frame_end(out, channel);
    frame_end(out, rehearsal);
}

void spare_pool_restock(struct spare_pool *pool)
{
    struct error ignored = {0};
    pthread_mutex_lock(&pool->lock);
    while (pool->served > 1 && !pool->is_filled && pool->spare_count < VM_SPARE_COUNT) {
        struct monitor *spare = &pool->spares[pool->spare_count];
        bool is_started = restore(pool, spare, &ignored) && monitor_wake(spare, &ignored);
        if (is_started)
            write_rehearsal(&spare->port.out, pool->language);
        if (!is_started || !channel_push(&spare->port)) {
            monitor_close(spare);
            break;
        }
        pool->spare_count++;
    }
    pthread_mutex_unlock(&pool->lock);
}
