#include "ledger/run_log.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "ledger/store.h"
#include "wire/frame.h"

#define GATHER_TIME (250 * MILLISECOND)
#define MOST_WAITING (4 * MEGABYTE)
#define MAX_MESSAGE 1000

void run_log_open(struct run_log *log)
{
    *log = (struct run_log){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    log->is_enabled = !slice_is(slice_of(secure_getenv("CLOCHE_LOG")), "off");
}

static void await_group(struct run_log *log)
{
    while (!log->is_closing && log->waiting.length == 0)
        pthread_cond_wait(&log->changed, &log->lock);
    struct timespec until = clock_timespec(clock_now() + GATHER_TIME);
    while (!log->is_closing && log->waiting.length < MOST_WAITING &&
           pthread_cond_clockwait(&log->changed, &log->lock, CLOCK_MONOTONIC, &until) == 0) {
    }
}

static void *write_groups(void *context)
{
    struct run_log *log = context;
    struct store store;
    struct error error = {0};
    database_enter();
    bool is_open = store_open(&store, &error);
    database_leave();
    for (bool is_last = false; !is_last;) {
        pthread_mutex_lock(&log->lock);
        await_group(log);
        SCOPED_BUFFER struct buffer group = log->waiting;
        log->waiting = (struct buffer){0};
        is_last = log->is_closing;
        pthread_cond_broadcast(&log->changed);
        pthread_mutex_unlock(&log->lock);
        database_enter();
        if (group.length && !is_open && !is_last) {
            store_close(&store);
            is_open = store_open(&store, &error);
        }
        if (group.length && !(is_open && store_append(&store, buffer_slice(&group), &error)))
            log->error = error;
        database_leave();
    }
    database_enter();
    store_close(&store);
    database_leave();
    return NULL;
}

void run_log_expect(struct run_log *log)
{
    pthread_mutex_lock(&log->lock);
    if (log->is_enabled && !log->has_writer)
        log->has_writer = thread_start(&log->writer, write_groups, log);
    pthread_mutex_unlock(&log->lock);
}

static void write_row(struct buffer *out, const struct envelope *envelope, const char *parent_id, struct slice source)
{
    const struct failure *failure = &envelope->outcome.failure;
    const uint64_t numbers[STORE_NUMBER_COUNT] = {(clock_read(CLOCK_REALTIME) - envelope->duration) / MILLISECOND,
                                                  envelope->duration,
                                                  envelope->cpu,
                                                  envelope->ram,
                                                  envelope->has_fuel ? envelope->fuel : UINT64_MAX,
                                                  envelope->retries};
    const struct slice texts[STORE_TEXT_COUNT] = {
        slice_of(envelope->run_id),
        slice_of(parent_id),
        slice_of(envelope->task_name[0] ? envelope->task_name : "main"),
        source,
        slice_of(language_name(envelope->language)),
        slice_of(envelope->engine),
        slice_of(error_type_name(failure->type)),
        utf8_trim_end(slice_first(buffer_slice(&failure->message), MAX_MESSAGE)),
        buffer_slice(&envelope->host_requests),
        buffer_slice(&envelope->denials)};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_put_number(out, numbers[i]);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        frame_put_bytes(out, texts[i]);
}

void run_log_add(struct run_log *log, const struct envelope *envelope, const char *parent_id, struct slice source)
{
    pthread_mutex_lock(&log->lock);
    while (log->has_writer && log->waiting.length >= MOST_WAITING)
        pthread_cond_wait(&log->changed, &log->lock);
    size_t before = log->waiting.length;
    if (log->has_writer)
        write_row(&log->waiting, envelope, parent_id, source);
    if (log->waiting.failed) {
        buffer_truncate(&log->waiting, before);
        log->waiting.failed = false;
    }
    if (before == 0 || log->waiting.length >= MOST_WAITING)
        pthread_cond_broadcast(&log->changed);
    pthread_mutex_unlock(&log->lock);
}

void run_log_hurry(struct run_log *log)
{
    pthread_mutex_lock(&log->lock);
    log->is_closing = true;
    pthread_cond_broadcast(&log->changed);
    pthread_mutex_unlock(&log->lock);
}

void run_log_close(struct run_log *log)
{
    run_log_hurry(log);
    if (log->has_writer)
        pthread_join(log->writer, NULL);
    log->has_writer = false;
    buffer_free(&log->waiting);
}
