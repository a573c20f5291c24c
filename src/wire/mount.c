#include "wire/mount.h"

void mount_call_write(struct buffer *out, const struct mount_call *call)
{
    size_t mark = frame_begin(out, FRAME_MOUNT_CALL);
    frame_put_number(out, call->operation);
    frame_put_number(out, call->handle);
    for (size_t i = 0; i < COUNT_OF(call->numbers); i++)
        frame_put_number(out, call->numbers[i]);
    frame_put_bytes(out, call->path);
    frame_put_bytes(out, call->data);
    frame_end(out, mark);
}

bool mount_call_read(struct frame *frame, struct mount_call *call)
{
    call->operation = frame_take_number(frame);
    call->handle = frame_take_number(frame);
    for (size_t i = 0; i < COUNT_OF(call->numbers); i++)
        call->numbers[i] = frame_take_number(frame);
    call->path = frame_take_bytes(frame);
    call->data = frame_take_bytes(frame);
    return frame_is_spent(frame) && call->operation < MOUNT_OPERATION_COUNT && call->data.length <= MAX_MOUNT_TRANSFER;
}

void mount_reply_write(struct buffer *out, const struct mount_reply *reply)
{
    frame_put_number(out, reply->status);
    frame_put_number(out, reply->number);
    frame_put_bytes(out, reply->data);
}

bool mount_reply_read(struct frame *frame, struct mount_reply *reply)
{
    reply->status = (enum wasi_errno)frame_take_number(frame);
    reply->number = frame_take_number(frame);
    reply->data = frame_take_bytes(frame);
    return frame->type == FRAME_MOUNT_REPLY && frame_is_spent(frame);
}
