#include "supervisor/residence.h"

#define CONTROL_TIME (120 * SECOND)
#define ABANDON_TIME (10 * SECOND)

struct residence *residence_make(const struct engine *engine, const struct spec *spec, struct open_files *open_files)
{
    struct residence *residence = malloc(sizeof *residence);
    if (residence)
        *residence = (struct residence){
            PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP, 1, engine,
            .mounts = {&spec->grants, spec->request.limits.disk, &residence->mount_usage, open_files}};
    return residence;
}

bool residence_destroy(struct residence *residence)
{
    if (residence->container)
        residence->was_not_seen_to_go = !residence->engine->destroy(residence->container);
    residence->container = NULL;
    mount_server_close(&residence->mounts);
    residence->mounts.handles = NULL;
    return !residence->was_not_seen_to_go;
}

static void drop(struct residence *residence, uint64_t copy)
{
    SCOPED_BUFFER struct buffer answer = {0};
    struct error ignored;
    int status = 0;
    if (residence_send(residence, &(struct control){CONTROL_DROP, copy}, 0, &answer, &status, &ignored) && status)
        residence_destroy(residence);
}

bool residence_abandon(struct residence *residence, uint64_t copy)
{
    struct wait wait = {clock_now() + ABANDON_TIME, -1};
    struct event event = {.type = EVENT_DEADLINE};
    struct error ignored;
    bool was_sent = residence->engine->send(residence->container, FRAME_ABANDON, (struct slice){0});
    while (was_sent && event.type != EVENT_ENDED && event.type != EVENT_LOST && event.type != EVENT_STALE &&
           clock_now() < wait.deadline)
        residence->engine->next(residence->container, wait, &event, &ignored);
    if (event.type != EVENT_ENDED || event.report.ending == ENDING_FAULT)
        return residence_destroy(residence);
    /* The call may have ended by itself first. */
    if (event.report.is_kept)
        drop(residence, copy);
    return !residence->was_not_seen_to_go;
}

void residence_let_go(struct residence *residence)
{
    for (struct frame rest = {.rest = buffer_slice(&residence->leavers)}; rest.rest.length;)
        drop(residence, frame_take_number(&rest));
    buffer_free(&residence->leavers);
    if (residence->container)
        residence->engine->rest(residence->container);
    pthread_mutex_unlock(&residence->turn);
}

bool residence_leave(struct residence *residence, uint64_t copy, bool is_there)
{
    /* A tool's handler may drop a copy while its own thread has the turn. That copy then goes after the call. */
    bool has_turn = pthread_mutex_lock(&residence->turn) == 0;
    bool is_last = --residence->residents == 0;
    if (!has_turn) {
        if (is_there)
            frame_put_number(&residence->leavers, copy);
        return false;
    }
    /* A worker that has dropped its instance can serve another. */
    if (is_there && residence->container && !(is_last && residence->engine->is_native))
        drop(residence, copy);
    bool gone = is_last ? residence_destroy(residence) : !residence->was_not_seen_to_go;
    pthread_mutex_unlock(&residence->turn);
    if (is_last)
        free(residence);
    return gone;
}

static bool serve_mount(struct residence *residence, struct slice call)
{
    SCOPED_BUFFER struct buffer reply = {0};
    return mount_server_answer(&residence->mounts, call, &reply) && !reply.failed &&
           residence->engine->send(residence->container, FRAME_MOUNT_REPLY, buffer_slice(&reply));
}

/* In a machine, a file has been written only to the copy of its mount, and there may be no later call to bring it. */
static bool copy_back(struct residence *residence, struct error *error)
{
    const struct engine *engine = residence->engine;
    const struct grants *grants = residence->mounts.grants;
    SCOPED_BUFFER struct buffer changes = {0};
    if (engine->collect(residence->container, -1, &changes, error) &&
        engine->apply((struct mount_list){grants->mounts, grants->mount_count}, buffer_slice(&changes), error))
        return true;
    residence_destroy(residence);
    return false;
}

bool residence_send(struct residence *residence, const struct control *control, uint64_t most, struct buffer *answer,
                    int *status, struct error *error)
{
    struct wait wait = {clock_now() + CONTROL_TIME, -1};
    struct event event = {.type = EVENT_LOST};
    mount_server_begin_call(&residence->mounts, true);
    if (residence->container)
        residence->engine->control(residence->container, control);
    for (bool goes_on = residence->container; goes_on;) {
        residence->engine->next(residence->container, wait, &event, error);
        struct frame done = {.rest = event.bytes};
        if (event.type == EVENT_DONE)
            *status = (int)smaller(frame_take_number(&done), INT16_MAX);
        if (event.type == EVENT_DONE || event.type == EVENT_STATE) {
            answer->failed |= answer->length + done.rest.length > most;
            buffer_append(answer, done.rest);
        }
        goes_on = event.type == EVENT_STATE || (event.type == EVENT_MOUNT && serve_mount(residence, event.bytes)) ||
                  (event.type == EVENT_DEADLINE && clock_now() < wait.deadline);
    }
    if (event.type == EVENT_DONE) {
        *status = answer->failed && !*status ? ENOMEM : *status;
        return *status || control->kind != CONTROL_WRITE || !residence->engine->collect || copy_back(residence, error);
    }
    residence_destroy(residence);
    return fail(error, ERROR_SANDBOX_GONE, "the sandbox has died");
}
