#include "wire/machine.h"

void collection_write(struct buffer *out, struct collection collection)
{
    size_t mark = frame_begin(out, FRAME_COLLECT);
    frame_put_number(out, collection.number);
    frame_put_number(out, collection.applied);
    frame_put_number(out, collection.is_last);
    frame_end(out, mark);
}

struct collection collection_read(struct frame *frame)
{
    struct collection collection = {frame_take_number(frame)};
    collection.applied = frame_take_number(frame);
    collection.is_last = frame_take_number(frame);
    return collection;
}

void copy_write(struct buffer *out, const struct copy *copy)
{
    size_t mark = frame_begin(out, FRAME_COPY);
    const uint64_t numbers[] = {copy->kind, copy->mount, copy->mode, copy->modified};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_put_number(out, numbers[i]);
    frame_put_bytes(out, copy->path);
    frame_put_bytes(out, copy->data);
    frame_end(out, mark);
}

bool copy_read(struct frame *frame, struct copy *copy)
{
    copy->kind = (enum copy_kind)smaller(frame_take_number(frame), COPY_KIND_COUNT);
    copy->mount = frame_take_number(frame);
    copy->mode = frame_take_number(frame);
    copy->modified = frame_take_number(frame);
    copy->path = frame_take_bytes(frame);
    copy->data = frame_take_bytes(frame);
    return frame->type == FRAME_COPY && copy->kind < COPY_KIND_COUNT && frame_is_spent(frame);
}

bool copy_write_file(struct buffer *out, struct copy copy, int file, uint64_t size, bool (*drain)(void *),
                     void *context)
{
    SCOPED_FREE char *piece = malloc(COPY_PIECE_SIZE);
    for (copy.kind = COPY_FILE;; copy.kind = COPY_MORE) {
        ssize_t count = piece ? read(file, piece, smaller(size, COPY_PIECE_SIZE)) : -1;
        if (count < 0 || (count == 0 && copy.kind == COPY_MORE))
            return count == 0;
        size -= (size_t)count;
        copy.data = (struct slice){piece, (size_t)count};
        copy_write(out, &copy);
        if (!drain(context))
            return false;
    }
}
