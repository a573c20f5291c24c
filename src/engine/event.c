/* An init's frames mean the same on every engine. */
#include "engine/engine.h"

enum event_type event_of_wait(enum wait_result result)
{
    return result == WAIT_CANCELLED ? EVENT_CANCELLED : result == WAIT_WOKEN ? EVENT_WOKEN : EVENT_DEADLINE;
}

bool event_read(struct frame *frame, bool is_first, struct event *event)
{
    static const struct {
        enum frame_type frame;
        enum event_type event;
    } raw[] = {
        {FRAME_STARTED, EVENT_STARTED}, {FRAME_STDOUT, EVENT_STDOUT},        {FRAME_STDERR, EVENT_STDERR},
        {FRAME_CHANNEL, EVENT_CHANNEL}, {FRAME_MOUNT_CALL, EVENT_MOUNT},     {FRAME_STATE, EVENT_STATE},
        {FRAME_ENTERED, EVENT_ENTERED}, {FRAME_CONTROL_DONE, EVENT_DONE},    {FRAME_TAPE, EVENT_TAPE},
        {FRAME_FILE, EVENT_FILE},       {FRAME_FILE_OMITTED, EVENT_OMITTED}, {FRAME_REFUSED, EVENT_REFUSED},
        {FRAME_HOT, EVENT_HOT},
    };
    event->bytes = frame->rest;
    if (is_first != (frame->type == FRAME_STARTED))
        return false;
    for (size_t i = 0; i < COUNT_OF(raw); i++) {
        event->type = raw[i].event;
        if (frame->type == raw[i].frame)
            return true;
    }
    event->type = EVENT_ENDED;
    return report_read(frame, &event->report);
}
