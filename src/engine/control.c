/* A request to the init of a paused sandbox, on its main link. */
#include "engine/engine.h"

#define CONTROL_TIME (120 * SECOND)

bool engine_request(const struct engine *engine, struct container *container, struct control_call *call,
                    struct error *error)
{
    struct wait wait = {clock_now() + CONTROL_TIME, -1};
    struct event event = {.type = EVENT_LOST};
    struct buffer *answer = call->answer;
    if (container)
        engine->control(container, call->control);
    for (bool goes_on = container; goes_on;) {
        engine->next(container, wait, &event, error);
        struct frame done = {.rest = event.bytes};
        if (event.type == EVENT_DONE)
            call->status = (int)smaller(frame_take_number(&done), INT16_MAX);
        if (answer && (event.type == EVENT_DONE || event.type == EVENT_STATE)) {
            answer->failed |= answer->length + done.rest.length > call->most;
            buffer_append(answer, done.rest);
        }
        goes_on = event.type == EVENT_STATE || (event.type == EVENT_DEADLINE && clock_now() < wait.deadline) ||
                  (event.type == EVENT_MOUNT && call->serve_mount && call->serve_mount(call->context, event.bytes));
    }
    if (answer && answer->failed && !call->status)
        call->status = ENOMEM;
    return event.type == EVENT_DONE || fail(error, ERROR_SANDBOX_GONE, "the sandbox has died");
}
