#include "engine/vm/stock.h"

#include "base/thread.h"
#include "wire/holder.h"

#define MAX_IDLE 4

static void free_all(struct shelf *shelf)
{
    for (struct shelf *next = NULL; shelf; shelf = next) {
        next = shelf->next;
        for (size_t i = 0; i < shelf->spare_count; i++)
            monitor_close(&shelf->spares[i]);
        if (shelf->is_loaded)
            snapshot_close(&shelf->snapshot);
        buffer_free(&shelf->name);
        free(shelf);
    }
}

void stock_free(struct stock *stock)
{
    free_all(stock->first);
}

static struct shelf *find(struct stock *stock, struct buffer *name)
{
    struct shelf **link = &stock->first;
    while (*link && !slice_equals(buffer_slice(&(*link)->name), buffer_slice(name)))
        link = &(*link)->next;
    struct shelf *shelf = *link;
    if (shelf) {
        *link = shelf->next;
    } else if ((shelf = malloc(sizeof *shelf))) {
        *shelf = (struct shelf){*name, .lock = PTHREAD_MUTEX_INITIALIZER};
        *name = (struct buffer){0};
    }
    if (shelf) {
        shelf->next = stock->first;
        stock->first = shelf;
        shelf->users++;
    }
    return shelf;
}

/* Its disk of packages is read from the store, which may have dropped it. */
static bool load(struct shelf *shelf, const struct snapshot_order *order, uint64_t asked_at, int cancel,
                 struct error *error)
{
    if (shelf->is_loaded && (!order->site || access(shelf->snapshot.packages.data, F_OK) == 0))
        return true;
    if (asked_at < shelf->hung_at && order->timeout <= shelf->hung_for) {
        *error = shelf->hang;
        return false;
    }
    if (shelf->is_loaded)
        snapshot_close(&shelf->snapshot);
    shelf->language = order->language;
    shelf->is_loaded = snapshot_open(&shelf->snapshot, order, cancel, error);
    if (!shelf->is_loaded)
        snapshot_close(&shelf->snapshot);
    if (!shelf->is_loaded && error->type == ERROR_TIMEOUT) {
        shelf->hang = *error;
        shelf->hung_at = clock_now();
        shelf->hung_for = order->timeout;
    }
    return shelf->is_loaded;
}

struct shelf *stock_take(struct stock *stock, const struct snapshot_order *order, int cancel, struct error *error)
{
    SCOPED_BUFFER struct buffer name = {0};
    snapshot_name(order, &name);
    pthread_mutex_lock(&stock->lock);
    struct shelf *shelf = name.failed ? NULL : find(stock, &name);
    pthread_mutex_unlock(&stock->lock);
    if (!shelf) {
        fail_no_memory(error);
        return NULL;
    }
    uint64_t asked_at = clock_now();
    bool is_loaded = thread_lock(&shelf->lock, cancel) == 0 || fail(error, ERROR_CANCELLED, "the run was cancelled");
    if (is_loaded) {
        is_loaded = load(shelf, order, asked_at, cancel, error);
        pthread_mutex_unlock(&shelf->lock);
    }
    if (!is_loaded)
        stock_give(stock, shelf);
    return is_loaded ? shelf : NULL;
}

void stock_give(struct stock *stock, struct shelf *shelf)
{
    struct shelf *ended = NULL;
    size_t idle = 0;
    pthread_mutex_lock(&stock->lock);
    shelf->users--;
    for (struct shelf **link = &stock->first; *link;) {
        struct shelf *one = *link;
        if (one->users || ++idle <= MAX_IDLE) {
            link = &one->next;
            continue;
        }
        *link = one->next;
        one->next = ended;
        ended = one;
    }
    pthread_mutex_unlock(&stock->lock);
    free_all(ended);
}

static bool restore(const struct shelf *shelf, struct monitor *monitor, struct error *error)
{
    const struct snapshot *snapshot = &shelf->snapshot;
    *monitor = MONITOR_NONE;
    return (shelf->is_loaded || fail(error, ERROR_INTERNAL, "the snapshot could not be loaded again")) &&
           monitor_restore(monitor, &snapshot->hardware, snapshot->memory, snapshot->state, error);
}

bool shelf_take(struct shelf *shelf, struct monitor *monitor, bool *was_spare, struct error *error)
{
    pthread_mutex_lock(&shelf->lock);
    shelf->served++;
    *was_spare = shelf->spare_count;
    if (*was_spare) {
        *monitor = shelf->spares[0];
        memmove(shelf->spares, shelf->spares + 1, --shelf->spare_count * sizeof *monitor);
    }
    bool is_taken = *was_spare || restore(shelf, monitor, error);
    pthread_mutex_unlock(&shelf->lock);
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

void shelf_restock(struct shelf *shelf)
{
    struct error ignored = {0};
    pthread_mutex_lock(&shelf->lock);
    while (shelf->served > 1 && shelf->spare_count < VM_SPARE_COUNT) {
        struct monitor *spare = &shelf->spares[shelf->spare_count];
        bool is_started = restore(shelf, spare, &ignored) && monitor_wake(spare, &ignored);
        if (is_started)
            write_rehearsal(&spare->port.out, shelf->language);
        if (!is_started || !channel_push(&spare->port)) {
            monitor_close(spare);
            break;
        }
        shelf->spare_count++;
    }
    pthread_mutex_unlock(&shelf->lock);
}
