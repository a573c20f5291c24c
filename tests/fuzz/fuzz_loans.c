/* What a caller asks of a resident. */
#include "engine/process/loans.h"
#include "fuzzing.h"

static struct frame frame_in(const struct buffer *bytes)
{
    struct frame frame = {.rest = slice_after(buffer_slice(bytes), sizeof(uint32_t))};
    frame.type = (uint32_t)frame_take_integer(&frame, sizeof(uint32_t));
    return frame;
}

/* What is taken for a blueprint is exactly what the zygote will be sent. */
static bool take_borrowing(struct slice payload)
{
    struct loan_request request;
    SCOPED_BUFFER struct buffer again = {0};
    if (!loan_read_request(&(struct frame){FRAME_BORROW, payload}, &request))
        return false;
    blueprint_write(&again, &request.blueprint);
    CHECK(again.length == request.frame.length && frame_in(&again).type == FRAME_BLUEPRINT);
    CHECK(memcmp(again.data, request.frame.data, FRAME_HEADER_SIZE) == 0);
    return true;
}

static bool take_blueprint(struct slice line)
{
    SCOPED_BUFFER struct buffer blueprint = {0};
    SCOPED_BUFFER struct buffer payload = {0};
    put_frame(&blueprint, slice_split(&line, '\n'));
    frame_put_number(&payload, SECOND);
    frame_put_bytes(&payload, buffer_slice(&blueprint));
    return take_borrowing(buffer_slice(&payload));
}

const struct part parts[] = {{"blueprint", take_blueprint}, {"raw", take_borrowing}, {0}};
