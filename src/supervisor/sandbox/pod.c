#include "supervisor/sandbox/pod.h"

#include "base/thread.h"
#include "supervisor/sandbox/copy_back.h"

/* For a pod that others would be lost with, and for any other. */
#define SHARED_ABANDON_TIME (10 * SECOND)
#define ABANDON_TIME (2 * SECOND)

struct pod *pod_make(const struct engine *engine, struct mount_server mounts)
{
    struct pod *pod = malloc(sizeof *pod);
    struct mount_list granted = {mounts.grants->mounts, mounts.grants->mount_count};
    if (pod)
        *pod = (struct pod){engine,
                            mounts,
                            PTHREAD_MUTEX_INITIALIZER,
                            .references = 1,
                            .members = 1,
                            .copying = PTHREAD_MUTEX_INITIALIZER,
                            .changes = mount_changes_make(granted, mounts.disk)};
    return pod;
}

void pod_release(struct pod *pod)
{
    if (!pod || --pod->references)
        return;
    buffer_free(&pod->dropped);
    buffer_free(&pod->abandoned_files);
    free(pod);
}

bool pod_destroy(struct pod *pod)
{
    SCOPED_LOCK(&pod->lock);
    struct container *container = atomic_exchange(&pod->container, NULL);
    if (container)
        pod->was_not_seen_to_go = !pod->engine->destroy(container);
    mount_server_close(&pod->mounts);
    return !pod->was_not_seen_to_go;
}

bool pod_check(struct pod *pod, bool is_done, const struct error *error)
{
    if (!is_done && error->type == ERROR_SANDBOX_GONE)
        pod_destroy(pod);
    return is_done;
}

int pod_open_stream(struct pod *pod, const struct stream_header *header, struct error *error)
{
    SCOPED_LOCK(&pod->lock);
    if (header->kind == STREAM_PROCESS && !header->cpu)
        pod->has_run_between_calls = true;
    if (pod->container)
        return pod->engine->open_stream(pod->container, header, error);
    fail(error, ERROR_SANDBOX_GONE, "the sandbox has ended");
    return -1;
}

bool pod_abandon(struct pod *pod, struct report *report)
{
    struct wait wait = {clock_now() + (pod->members > 1 ? SHARED_ABANDON_TIME : ABANDON_TIME), -1};
    struct event event = {.type = EVENT_DEADLINE};
    struct error ignored;
    bool was_sent = pod->engine->send(pod->container, FRAME_ABANDON, (struct slice){0});
    while (was_sent && event.type != EVENT_ENDED && event.type != EVENT_LOST && event.type != EVENT_STALE &&
           clock_now() < wait.deadline)
        pod->engine->next(pod->container, wait, &event, &ignored);
    *report = event.report;
    return event.type == EVENT_ENDED && report->ending != ENDING_FAULT;
}

void pod_drop(struct pod *pod, uint64_t copy)
{
    SCOPED_BUFFER struct buffer answer = {0};
    struct error ignored = {0};
    int status = 0;
    if (pod->container && pod_request(pod, &(struct control){CONTROL_DROP, copy}, 0, &answer, &status, &ignored) &&
        status)
        pod_destroy(pod);
}

bool pod_leave(struct pod *pod, uint64_t copy)
{
    bool is_last = --pod->members == 0;
    /* A worker that has reported its instance gone can serve another. */
    if (!is_last || pod->engine->ends_by_report)
        pod_drop(pod, copy);
    return is_last ? pod_destroy(pod) : !pod->was_not_seen_to_go;
}

static bool serve_mount(void *context, struct slice call)
{
    struct pod *pod = context;
    SCOPED_BUFFER struct buffer reply = {0};
    return mount_server_answer(&pod->mounts, call, &reply) && !reply.failed &&
           pod->engine->send(pod->container, FRAME_MOUNT_REPLY, buffer_slice(&reply));
}

bool pod_request(struct pod *pod, const struct control *control, uint64_t most, struct buffer *answer, int *status,
                 struct error *error)
{
    struct control_call call = {control, most, answer, serve_mount, pod};
    mount_server_begin_call(&pod->mounts, true);
    if (!pod_check(pod, engine_request(pod->engine, pod->container, &call, error), error))
        return false;
    *status = call.status;
    return true;
}
