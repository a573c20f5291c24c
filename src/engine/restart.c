#include "engine/restart.h"

#include "base/text.h"

bool engine_restart(const struct engine *engine, struct container *container, uint64_t copy, struct error *error)
{
    SCOPED_BUFFER struct buffer reason = {0};
    struct control_call call = {&(struct control){CONTROL_RESTART, copy}, KILOBYTE, &reason};
    if (!engine_request(engine, container, &call, error))
        return false;
    if (!call.status)
        return true;
    struct slice text = slice_first(buffer_slice(&reason), 300);
    fail(error, ERROR_UNAVAILABLE, "a new interpreter could not be started: %.*s", (int)utf8_valid_length(text),
         text.data ? text.data : "");
    return with_hint(error, "end some of the sandbox's processes and try again, or open another sandbox");
}
