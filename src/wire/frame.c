#include "wire/frame.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied as they are in memory");

static void put_length(struct buffer *out, size_t length)
{
    uint32_t word = (uint32_t)length;
    out->failed |= word != length;
    buffer_append(out, (struct slice){(const char *)&word, sizeof word});
}

size_t frame_begin(struct buffer *out, enum frame_type type)
{
    put_length(out, 0);
    put_length(out, type);
    return out->length;
}

void frame_end(struct buffer *out, size_t mark)
{
    uint32_t length = (uint32_t)(out->length - mark);
    out->failed |= length != out->length - mark;
    if (!out->failed)
        memcpy(out->data + mark - FRAME_HEADER_SIZE, &length, sizeof length);
}

void frame_put_number(struct buffer *out, uint64_t number)
{
    buffer_append(out, (struct slice){(const char *)&number, sizeof number});
}

void frame_put_bytes(struct buffer *out, struct slice bytes)
{
    put_length(out, bytes.length);
    buffer_append(out, bytes);
}

void frame_put_raw(struct buffer *out, enum frame_type type, struct slice payload)
{
    size_t mark = frame_begin(out, type);
    buffer_append(out, payload);
    frame_end(out, mark);
}

static struct slice take(struct frame *frame, size_t count)
{
    if (frame->broken || count > frame->rest.length) {
        frame->broken = true;
        return (struct slice){"", 0};
    }
    struct slice taken = slice_first(frame->rest, count);
    frame->rest = slice_after(frame->rest, count);
    return taken;
}

uint64_t frame_take_integer(struct frame *frame, size_t size)
{
    uint64_t number = 0;
    struct slice bytes = take(frame, size);
    memcpy(&number, bytes.data, bytes.length);
    return number;
}

uint64_t frame_take_number(struct frame *frame)
{
    return frame_take_integer(frame, sizeof(uint64_t));
}

struct slice frame_take_bytes(struct frame *frame)
{
    return take(frame, frame_take_integer(frame, sizeof(uint32_t)));
}

bool frame_is_spent(const struct frame *frame)
{
    return !frame->broken && frame->rest.length == 0;
}

char **frame_strings(struct slice list)
{
    /* A field's length takes four bytes, which leaves room for its NUL. */
    size_t most = list.length / sizeof(uint32_t) + 1;
    char **strings = calloc(1, most * sizeof *strings + list.length);
    char *next = (char *)(strings ? strings + most : NULL);
    struct frame fields = {.rest = list};
    for (size_t i = 0; strings && fields.rest.length; i++) {
        struct slice text = frame_take_bytes(&fields);
        if (fields.broken)
            break;
        strings[i] = memcpy(next, text.data, text.length);
        next += text.length + 1;
    }
    return strings;
}

enum frame_status frame_reader_next(struct frame_reader *reader, struct frame *frame)
{
    struct frame stream = {.rest = slice_after(buffer_slice(&reader->bytes), reader->taken)};
    size_t length = frame_take_integer(&stream, sizeof(uint32_t));
    *frame = (struct frame){.type = (uint32_t)frame_take_integer(&stream, sizeof(uint32_t))};
    if (!stream.broken && length > reader->limit)
        return FRAME_TOO_LARGE;
    frame->rest = take(&stream, length);
    if (stream.broken)
        return FRAME_PARTIAL;
    reader->taken += FRAME_HEADER_SIZE + length;
    return FRAME_WHOLE;
}

void frame_reader_compact(struct frame_reader *reader)
{
    if (frame_reader_is_empty(reader))
        buffer_clear(&reader->bytes);
    else
        buffer_drop_front(&reader->bytes, reader->taken);
    reader->taken = 0;
}
