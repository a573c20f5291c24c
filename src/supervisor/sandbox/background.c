#include "supervisor/sandbox/background.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "supervisor/calls.h"
#include "supervisor/claims.h"
#include "supervisor/sandbox/call.h"
#include "supervisor/sandbox/status.h"
#include "supervisor/sandbox/stray_traffic.h"
#include "supervisor/traffic.h"

#define BATCH_TIME SECOND
#define REPLY_TIME (10 * SECOND)
#define PIECE_SIZE (256 * KILOBYTE)

/* The calls that share a receipt. */
struct batch {
    struct call call;
    struct envelope envelope;
    struct job job;
    struct calls calls;
    struct network_user user;
    uint64_t began; /* 0 if none is open */
    struct error error;
};

struct background {
    struct operation operation;
    pthread_t thread;
    int stop;
    bool is_orphan; /* its own thread has closed the sandbox, and is to free this */
    atomic_bool has_ended;
    struct channel stream;      /* only read */
    pthread_mutex_t reply_lock; /* guards the next */
    struct channel replies;     /* the same socket */
    struct frame_reader runner;
    struct batch batch;
    uint64_t next_look;      /* for connections that are no operation's */
    struct background *next; /* one that has been stopped, and not yet joined */
};

bool background_is_served(const struct sandbox *sandbox)
{
    return sandbox && sandbox->background;
}

static bool send_reply(struct background *background, struct slice reply)
{
    struct channel *replies = &background->replies;
    struct wait wait = {clock_now() + REPLY_TIME, background->stop};
    SCOPED_LOCK(&background->reply_lock);
    for (; reply.length; reply = slice_after(reply, PIECE_SIZE))
        frame_put_raw(&replies->out, FRAME_CHANNEL, slice_first(reply, PIECE_SIZE));
    while (channel_push(replies) && channel_unsent(replies))
        if (wait_for(replies->socket, POLLOUT, wait) != WAIT_READY) {
            eventfd_write(background->stop, 1);
            return false;
        }
    /* If the stream has ended, so has the interpreter, which its run finds out. */
    buffer_clear(&replies->out);
    replies->sent = 0;
    return true;
}

bool background_reply(struct sandbox *sandbox, struct slice reply)
{
    return send_reply(sandbox->background, reply);
}

static bool answer(void *context, const struct buffer *reply)
{
    return !reply->failed && send_reply(context, buffer_slice(reply));
}

static bool note_packages(struct batch *batch)
{
    SCOPED_LOCK(&batch->call.sandbox->group->lock);
    return call_copy_packages(&batch->call, &batch->error);
}

static bool batch_begin(struct background *background)
{
    struct batch *batch = &background->batch;
    struct run *run = &batch->call.run;
    *batch = (struct batch){.began = clock_now()};
    call_begin(&batch->call, background->operation.sandbox, &(struct run_options){.cancel = background->stop}, false);
    batch->job = (struct job){run, .envelope = &batch->envelope, .grants = &batch->call.spec.grants,
                              .wait = {NEVER, background->stop}};
    batch->calls = (struct calls){&batch->job, answer, background, .network = &batch->user};
    if (!call_read(&batch->call, slice_of("{}"), &batch->envelope, &batch->error) || !note_packages(batch))
        return false;
    batch->call.spec.source.name = slice_of("host calls between runs");
    run->timeout = batch->call.spec.request.limits.timeout;
    run->cpu = batch->call.spec.request.limits.cpu;
    return run_record(run, &batch->envelope, &batch->error) &&
           traffic_begin(&batch->job, &batch->call.sandbox->network, EGRESS_SETTINGS, &batch->user, NULL,
                         &batch->error);
}

static void batch_end(struct batch *batch)
{
    if (!batch->began)
        return;
    calls_end(&batch->calls);
    traffic_end(&batch->job, &batch->user, 0);
    envelope_close_record(&batch->envelope);
    batch->envelope.duration = clock_now() - batch->began;
    sandbox_describe(batch->call.sandbox, &batch->envelope.outcome);
    call_end(&batch->call, &batch->envelope, &batch->error);
    envelope_free(&batch->envelope);
    batch->began = 0;
    batch->calls = (struct calls){0};
}

/* Anything but a call, such as a picture, has no envelope to go in. */
static bool take_frame(void *context, struct frame *frame)
{
    struct background *background = context;
    struct batch *batch = &background->batch;
    struct run *run = &batch->call.run;
    return frame->type != FRAME_CALL ||
           ((batch->began || batch_begin(background)) &&
            calls_start(&batch->calls, frame, add_saturating(run_now(run), run->timeout), &batch->error));
}

static bool take_turn(struct background *background)
{
    struct batch *batch = &background->batch;
    uint64_t idle_at = sandbox_idle_at(background->operation.sandbox);
    if (!batch->calls.running && clock_now() >= batch->began + BATCH_TIME)
        batch_end(batch);
    if (clock_now() >= background->next_look) {
        sandbox_record_stray_traffic(background->operation.sandbox, 0);
        background->next_look = clock_now() + BATCH_TIME;
    }
    uint64_t due =
        smaller(background->next_look, batch->began && !batch->calls.running ? batch->began + BATCH_TIME : NEVER);
    struct frame frame;
    struct error ignored;
    switch (channel_receive(&background->stream,
                            (struct wait){smaller(due, idle_at), background->stop, batch->calls.wake}, &frame)) {
    case WAIT_READY:
        return frame.type == FRAME_CHANNEL && clock_now() < sandbox_idle_at(background->operation.sandbox) &&
               claims_read(&background->runner, frame.rest, take_frame, background, &ignored);
    case WAIT_WOKEN:
        return calls_collect(&batch->calls);
    case WAIT_DEADLINE:
        return clock_now() < sandbox_idle_at(background->operation.sandbox);
    default:
        return false;
    }
}

static void background_free(struct background *background)
{
    channel_close(&background->stream);
    buffer_free(&background->replies.out);
    buffer_free(&background->runner.bytes);
    close_fd(&background->stop);
    operation_end(&background->operation);
    free(background);
}

static void *serve(void *context)
{
    struct background *background = context;
    while (take_turn(background)) {
    }
    batch_end(&background->batch);
    shutdown(background->stream.socket, SHUT_RDWR);
    if (background->is_orphan)
        background_free(background);
    else
        background->has_ended = true;
    return NULL;
}

void background_stop(struct sandbox *sandbox)
{
    struct background *background = sandbox->background;
    if (!background)
        return;
    eventfd_write(background->stop, 1);
    SCOPED_LOCK(&sandbox->group->lock);
    background->next = sandbox->stopped_background;
    sandbox->stopped_background = background;
    sandbox->background = NULL;
}

static struct background *take_stopped(struct sandbox *sandbox, bool may_wait)
{
    SCOPED_LOCK(&sandbox->group->lock);
    struct background **link = &sandbox->stopped_background;
    while (*link && !may_wait && !(*link)->has_ended)
        link = &(*link)->next;
    struct background *background = *link;
    if (background)
        *link = background->next;
    return background;
}

static void join(struct sandbox *sandbox, bool may_wait)
{
    for (struct background *background = NULL; (background = take_stopped(sandbox, may_wait));) {
        if (pthread_equal(background->thread, pthread_self())) {
            background->is_orphan = true;
            pthread_detach(background->thread);
        } else {
            pthread_join(background->thread, NULL);
            background_free(background);
        }
    }
}

void background_join(struct sandbox *sandbox)
{
    join(sandbox, true);
}

bool background_start(const struct operation *operation, struct error *error)
{
    struct sandbox *sandbox = operation->sandbox;
    if (!sandbox_settings(sandbox)->background || !sandbox->group->engine->open_stream ||
        (sandbox->background && !sandbox->background->has_ended))
        return true;
    background_stop(sandbox);
    join(sandbox, false);
    struct background *background = malloc(sizeof *background);
    if (!background)
        return fail_no_memory(error);
    *background = (struct background){.stop = eventfd(0, EFD_CLOEXEC),
                                      .reply_lock = PTHREAD_MUTEX_INITIALIZER,
                                      .runner.limit = MAX_FRAME_FROM_RUNNER};
    operation_share(operation, &background->operation);
    bool is_open = operation_open_stream(operation, STREAM_HOST_CALLS, PIECE_SIZE, &background->stream, error);
    background->replies = channel_make(background->stream.socket, 0);
    if (is_open && background->stop >= 0 && thread_start(&background->thread, serve, background)) {
        sandbox->background = background;
        return true;
    }
    if (is_open)
        fail_errno(error, ERROR_UNAVAILABLE, "cannot serve the sandbox between its calls");
    background_free(background);
    return false;
}
