#include "supervisor/calls.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/thread.h"
#include "supervisor/activity.h"
#include "supervisor/sandbox/recent_calls.h"
#include "supervisor/tasks/tasks.h"

#define MAX_CALL_THREADS 32
#define MAX_TASK_THREADS 16

struct pending {
    struct host_call call;
    struct task_call *task;
    struct calls *calls;
    uint64_t deadline; /* on run_now() */
    pthread_t thread;
    atomic_bool is_done;
    struct pending *next;
};

static void finish(struct pending *pending)
{
    struct host_call *call = &pending->call;
    struct job *job = pending->calls->job;
    struct run *run = job->run;
    call->wait.deadline = pending->task ? pending->deadline : run_wall_time(run, pending->deadline);
    if (pending->task) {
        task_call_run(pending->task, call);
    } else if (host_call_is(&pending->call, "compile")) {
        /* The compiler works for the guest, on one thread, so its time is the guest's CPU time. */
        uint64_t began = clock_now();
        call->wait.deadline = smaller(call->wait.deadline, began + run->cpu - smaller(run->cpu, run->cpu_spent));
        host_call_finish(call);
        run->cpu_spent += clock_now() - began;
    } else {
        host_call_finish(call);
    }
}

/* Records the call, answers it if asked to, and frees it. */
static bool deliver(struct calls *calls, struct pending *pending, bool answers)
{
    struct host_call *call = &pending->call;
    SCOPED_BUFFER struct buffer reply = {0};
    if (pending->task)
        task_call_end(pending->task, call);
    active_run_add_call(calls->job->run->active_run, call);
    sandbox_note_call(calls->job->run->sandbox, call);
    if (answers)
        host_call_write_reply(call, &reply);
    host_call_close(call, calls->job->envelope, &calls->open_size);
    free(pending);
    return !answers || calls->send(calls->context, &reply);
}

static atomic_int *threads_for(const struct pending *pending)
{
    struct run *run = pending->calls->job->run;
    return pending->task ? &run->task_threads : &run->call_threads;
}

static void *serve(void *context)
{
    struct pending *pending = context;
    int wake = pending->calls->wake;
    finish(pending);
    --*threads_for(pending);
    pending->is_done = true;
    eventfd_write(wake, 1);
    return NULL;
}

static bool make_signals(struct calls *calls)
{
    if (calls->wake)
        return true;
    SCOPED_FD int stop = eventfd(0, EFD_CLOEXEC);
    SCOPED_FD int wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (stop < 0 || wake <= 0)
        return false;
    calls->stop = take_fd(&stop);
    calls->wake = take_fd(&wake);
    return true;
}

static bool start_thread(struct calls *calls, struct pending *pending)
{
    uint64_t processes = calls->job->run->spec->request.limits.max_processes;
    int most = pending->task ? (int)smaller(MAX_TASK_THREADS, processes - 1) : MAX_CALL_THREADS;
    if (++*threads_for(pending) <= most && make_signals(calls)) {
        pending->call.wait.cancel = calls->stop;
        if (pending->task)
            task_call_set_apart(pending->task, true);
        if (thread_start(&pending->thread, serve, pending))
            return true;
    }
    --*threads_for(pending);
    pending->call.wait.cancel = calls->job->wait.cancel;
    if (pending->task)
        task_call_set_apart(pending->task, false);
    return false;
}

static bool start_queued(struct calls *calls, struct call_queue *queue)
{
    for (struct pending *pending = NULL; (pending = queue->first);) {
        bool has_thread = start_thread(calls, pending);
        if (!has_thread && calls->running)
            return true;
        queue->first = pending->next;
        if (has_thread) {
            pending->next = calls->running;
            calls->running = pending;
            continue;
        }
        finish(pending);
        if (!deliver(calls, pending, true))
            return false;
    }
    return true;
}

static bool read_call(struct pending *pending, struct frame *frame, struct error *error)
{
    struct calls *calls = pending->calls;
    if (!host_call_open(&pending->call, frame, &calls->open_size, error))
        return false;
    pending->task = host_call_is(&pending->call, "task") ? task_call_make(calls->job) : NULL;
    return pending->task || !host_call_is(&pending->call, "task") || fail_no_memory(error);
}

bool calls_start(struct calls *calls, struct frame *frame, uint64_t deadline, struct error *error)
{
    struct job *job = calls->job;
    struct pending *pending = malloc(sizeof *pending);
    if (!pending)
        return fail_no_memory(error);
    struct wait wait = {run_wall_time(job->run, deadline), job->wait.cancel};
    *pending =
        (struct pending){{&job->run->broker, job->grants, calls->may_read_sources, wait, .network = calls->network},
                         .calls = calls,
                         .deadline = deadline};
    if (!read_call(pending, frame, error)) {
        deliver(calls, pending, false);
        return false;
    }
    if (host_call_is(&pending->call, "tool") ||
        (host_call_is(&pending->call, "http") && grants_reach_hosts(job->grants)))
        move_forbid(job->run, OBSTACLE_CALL);
    /* This thread may be busy with the call for long. */
    if (!job->parent && (job->run->move.obstacle || pending->task))
        streaming_release(job->run);
    if (host_call_begin(&pending->call))
        return deliver(calls, pending, true);
    /* A guest that says so falsely only delays its own other calls. */
    bool is_awaited = yyjson_is_true(yyjson_obj_get(pending->call.head, "wait")) && !calls->running;
    if (is_awaited || host_call_is(&pending->call, "compile") || host_call_is(&pending->call, "source")) {
        finish(pending);
        if (host_call_is(&pending->call, "source"))
            move_note_source(job->run, buffer_slice(&pending->call.reply_body));
        /* None of the code has run yet, and its runner would take a module that is too large for a missing one. */
        bool is_refused = host_call_is(&pending->call, "source") && pending->call.error.type == ERROR_INVALID_REQUEST;
        if (is_refused)
            *error = pending->call.error;
        return deliver(calls, pending, !is_refused) && !is_refused;
    }
    struct call_queue *queue = &calls->queues[pending->task != NULL];
    *(queue->first ? &queue->last->next : &queue->first) = pending;
    queue->last = pending;
    return start_queued(calls, queue);
}

bool calls_collect(struct calls *calls)
{
    eventfd_t count = 0;
    eventfd_read(calls->wake, &count);
    for (struct pending **link = &calls->running; *link;) {
        struct pending *pending = *link;
        if (!pending->is_done) {
            link = &pending->next;
            continue;
        }
        *link = pending->next;
        pthread_join(pending->thread, NULL);
        if (!deliver(calls, pending, true))
            return false;
    }
    return start_queued(calls, &calls->queues[0]) && start_queued(calls, &calls->queues[1]);
}

void calls_finish(struct calls *calls, int cancel)
{
    while (calls->running) {
        if (wait_for(calls->wake, POLLIN, (struct wait){NEVER, cancel}) != WAIT_READY) {
            eventfd_write(calls->stop, 1);
            cancel = -1;
        } else if (!calls_collect(calls)) {
            return;
        }
    }
}

void calls_end(struct calls *calls)
{
    if (calls->wake)
        eventfd_write(calls->stop, 1);
    for (struct pending *pending = NULL; (pending = calls->running);) {
        calls->running = pending->next;
        pthread_join(pending->thread, NULL);
        deliver(calls, pending, false);
    }
    for (size_t i = 0; i < COUNT_OF(calls->queues); i++) {
        for (struct pending *pending = NULL; (pending = calls->queues[i].first);) {
            calls->queues[i].first = pending->next;
            deliver(calls, pending, false);
        }
    }
    if (calls->wake) {
        close_fd(&calls->wake);
        close_fd(&calls->stop);
    }
}
