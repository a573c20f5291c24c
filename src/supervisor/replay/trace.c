#include "supervisor/replay/trace.h"

void trace_begin(struct trace *trace, const struct mark *bounds)
{
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        trace->streams[i] = (struct trace_stream){.most = bounds ? bounds[i].length : UINT64_MAX};
        crypto_hash_sha256_init(&trace->streams[i].state);
    }
}

static void add(struct trace *trace, enum stream which, struct slice bytes)
{
    struct trace_stream *stream = &trace->streams[which];
    bytes = slice_first(bytes, stream->most - stream->length);
    stream->length += bytes.length;
    crypto_hash_sha256_update(&stream->state, (const uint8_t *)bytes.data, bytes.length);
}

/* With its length, so that where one item ends is part of the digest. */
static void add_item(struct trace *trace, enum stream which, uint32_t type, struct slice bytes)
{
    const uint32_t head[] = {(uint32_t)bytes.length, type};
    add(trace, which, (struct slice){(const char *)head, sizeof head});
    add(trace, which, bytes);
}

void trace_take_event(struct trace *trace, const struct event *event)
{
    if (event->type == EVENT_STDOUT || event->type == EVENT_STDERR) {
        add(trace, event->type == EVENT_STDOUT ? STREAM_STDOUT : STREAM_STDERR, event->bytes);
    } else if (event->type == EVENT_MOUNT) {
        add_item(trace, STREAM_MOUNT_CALLS, FRAME_MOUNT_CALL, event->bytes);
    } else if (event->type == EVENT_FILE) {
        struct frame fields = {.rest = event->bytes};
        add_item(trace, STREAM_FILES, FRAME_FILE, frame_take_bytes(&fields));
        add_item(trace, STREAM_FILES, FRAME_FILE, frame_take_bytes(&fields));
    } else if (event->type == EVENT_OMITTED) {
        add_item(trace, STREAM_FILES, FRAME_FILE_OMITTED, event->bytes);
    }
}

void trace_take_frame(struct trace *trace, const struct frame *frame)
{
    bool is_answer = frame->type == FRAME_RETURNED || frame->type == FRAME_RAISED || frame->type == FRAME_DELEGATED;
    enum stream which = frame->type == FRAME_DISPLAY ? STREAM_OUTPUTS : STREAM_CALLS;
    add_item(trace, is_answer ? STREAM_RESULT : which, frame->type, frame->rest);
}

bool trace_is_full(const struct trace *trace)
{
    for (size_t i = 0; i < STREAM_COUNT; i++)
        if (trace->streams[i].length < trace->streams[i].most)
            return false;
    return true;
}

void trace_finish(struct trace *trace, struct mark marks[STREAM_COUNT])
{
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        marks[i].length = trace->streams[i].length;
        crypto_hash_sha256_final(&trace->streams[i].state, marks[i].digest);
    }
}
