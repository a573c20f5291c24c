#include "supervisor/streaming.h"

#include "supervisor/job.h"

/* Too short for a person to notice, and longer than most runs on wasm. */
#define HOLD_TIME (100 * MILLISECOND)
#define MOST_REVIEWS 10
#define LEAST_BUSY_TIME (HOLD_TIME / 20)
/* About what code can print before it is hot. A slow reader holds the code up only once it is given something. */
#define MOST_HELD MEGABYTE

static void show(struct run *run, int stream, struct slice bytes)
{
    if (bytes.length == 0)
        return;
    uint64_t before = clock_now();
    run->options->on_output(run->options->context, stream, bytes.data, bytes.length);
    run->reader_time += clock_now() - before;
    run->streaming.shown[stream - 1] += bytes.length;
}

/* Which test's output the envelope will hold is known only at the end. */
static bool is_streamed(const struct run *run)
{
    return run->options->on_output && !run->spec->request.tests;
}

void streaming_reset(struct run *run)
{
    buffer_free(&run->streaming.held);
    run->streaming = (struct streaming){.may_hold = !run->move.obstacle};
}

/* False if there is no memory for it. */
static bool hold(struct streaming *streaming, int stream, struct slice bytes)
{
    if (!buffer_reserve(&streaming->held, FRAME_HEADER_SIZE + bytes.length))
        return false;
    frame_put_raw(&streaming->held, stream == 1 ? FRAME_STDOUT : FRAME_STDERR, bytes);
    if (streaming->may_hold && !streaming->held_until)
        streaming->held_until = clock_now() + HOLD_TIME;
    return true;
}

void streaming_add(struct run *run, int stream, struct slice bytes)
{
    struct streaming *streaming = &run->streaming;
    if (!is_streamed(run) || bytes.length == 0 || run->move.is_due)
        return;
    struct slice *awaited = &streaming->awaited[stream - 1];
    size_t repeated = smaller(awaited->length, bytes.length);
    streaming->has_diverged |= repeated && memcmp(awaited->data, bytes.data, repeated) != 0;
    *awaited = slice_after(*awaited, repeated);
    bytes = slice_after(bytes, repeated);
    if (streaming_is_behind(streaming)) {
        streaming->has_diverged |= !hold(streaming, stream, bytes);
    } else if (!streaming->may_hold || streaming->held.length + bytes.length > MOST_HELD ||
               !hold(streaming, stream, bytes)) {
        streaming_release(run);
        show(run, stream, bytes);
    }
}

void streaming_release(struct run *run)
{
    struct streaming *streaming = &run->streaming;
    streaming->may_hold = false;
    streaming->held_until = 0;
    if (streaming_is_behind(streaming) || run->move.is_due)
        return;
    struct frame_reader held = {.bytes = streaming->held, .limit = MAX_FRAME_FROM_SUPERVISOR};
    for (struct frame frame; frame_reader_next(&held, &frame) == FRAME_WHOLE;)
        show(run, frame.type == FRAME_STDOUT ? 1 : 2, frame.rest);
    buffer_free(&streaming->held);
}

void streaming_review(struct run *run, uint64_t cpu)
{
    struct streaming *streaming = &run->streaming;
    bool is_busy = cpu >= streaming->cpu + LEAST_BUSY_TIME;
    streaming->cpu = cpu;
    if (is_busy && ++streaming->reviews < MOST_REVIEWS)
        streaming->held_until = clock_now() + HOLD_TIME;
    else
        streaming_release(run);
}

uint64_t streaming_deadline(const struct streaming *streaming)
{
    return streaming->held_until ? streaming->held_until : NEVER;
}

static struct slice text_of(const struct outcome *outcome, int stream)
{
    return buffer_slice(stream == 1 ? &outcome->standard_output.text : &outcome->standard_error.text);
}

void streaming_rewind(struct streaming *streaming, const struct outcome *printed)
{
    buffer_free(&streaming->held);
    *streaming = (struct streaming){
        .shown = {streaming->shown[0], streaming->shown[1]},
        .awaited = {slice_first(text_of(printed, 1), streaming->shown[0]),
                    slice_first(text_of(printed, 2), streaming->shown[1])},
    };
}

void streaming_restore(struct run *run, const struct outcome *printed)
{
    for (int stream = 1; stream <= 2 && is_streamed(run); stream++)
        show(run, stream, slice_after(text_of(printed, stream), run->streaming.shown[stream - 1]));
    streaming_reset(run);
}
