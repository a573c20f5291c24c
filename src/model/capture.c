#include "model/capture.h"

#include "base/text.h"

/* It counts towards the limit, so a very small limit goes without. */
#define CUT_MARK "\n[... cut ...]\n"
#define LEAST_MARKED_LIMIT 256

static struct slice show_up_to(struct capture *capture, size_t length)
{
    struct slice fresh = slice_after(slice_first(buffer_slice(&capture->text), length), capture->shown);
    capture->shown += fresh.length;
    return fresh;
}

struct slice capture_add(struct capture *capture, struct slice bytes)
{
    size_t head_size = capture->limit / 2;
    size_t tail_size = capture->limit - head_size;
    capture->total += bytes.length;
    struct slice head = slice_first(bytes, head_size - capture->text.length);
    buffer_append(&capture->text, head);
    buffer_append(&capture->tail, slice_last(slice_after(bytes, head.length), tail_size));
    if (capture->tail.length > 2 * tail_size)
        buffer_drop_front(&capture->tail, capture->tail.length - tail_size);
    return show_up_to(capture, utf8_trim_end(buffer_slice(&capture->text)).length);
}

struct slice capture_finish(struct capture *capture)
{
    struct slice tail = buffer_slice(&capture->tail);
    if (capture_is_cut(capture)) {
        struct slice mark = slice_of(capture->limit >= LEAST_MARKED_LIMIT ? CUT_MARK : "");
        tail = utf8_trim_start(slice_last(tail, capture->limit - capture->limit / 2 - mark.length));
        buffer_truncate(&capture->text, capture->shown);
        buffer_append(&capture->text, mark);
    }
    buffer_append(&capture->text, tail);
    capture->text.failed |= capture->tail.failed;
    buffer_free(&capture->tail);
    return show_up_to(capture, capture->text.length);
}

void capture_free(struct capture *capture)
{
    buffer_free(&capture->text);
    buffer_free(&capture->tail);
}
