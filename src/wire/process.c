#include "wire/process.h"

void spawn_write(struct buffer *out, const struct spawn *spawn)
{
    size_t mark = frame_begin(out, FRAME_SPAWN);
    frame_put_number(out, spawn->is_detached);
    frame_put_number(out, spawn->timeout);
    frame_put_number(out, spawn->cpu);
    frame_put_number(out, spawn->ram);
    frame_put_number(out, spawn->columns);
    frame_put_number(out, spawn->rows);
    frame_put_bytes(out, spawn->folder);
    frame_put_bytes(out, spawn->arguments);
    frame_put_bytes(out, spawn->environment);
    frame_put_bytes(out, spawn->packages);
    frame_put_bytes(out, spawn->network);
    frame_end(out, mark);
}

bool spawn_read(struct frame *frame, struct spawn *spawn)
{
    spawn->is_detached = frame_take_number(frame);
    spawn->timeout = frame_take_number(frame);
    spawn->cpu = frame_take_number(frame);
    spawn->ram = frame_take_number(frame);
    spawn->columns = frame_take_number(frame);
    spawn->rows = frame_take_number(frame);
    spawn->folder = frame_take_bytes(frame);
    spawn->arguments = frame_take_bytes(frame);
    spawn->environment = frame_take_bytes(frame);
    spawn->packages = frame_take_bytes(frame);
    spawn->network = frame_take_bytes(frame);
    return frame->type == FRAME_SPAWN && frame_is_spent(frame);
}

void process_pair_write(struct buffer *out, enum frame_type type, uint64_t first, uint64_t second)
{
    size_t mark = frame_begin(out, type);
    frame_put_number(out, first);
    frame_put_number(out, second);
    frame_end(out, mark);
}

bool process_pair_read(struct frame *frame, uint64_t pair[2])
{
    pair[0] = frame_take_number(frame);
    pair[1] = frame_take_number(frame);
    return frame_is_spent(frame);
}
