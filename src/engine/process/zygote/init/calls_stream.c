#include "engine/process/zygote/init/calls_stream.h"

#include <sys/socket.h>

#include "engine/process/zygote/init/init.h"

struct calls_stream {
    struct stream stream;
    struct frame_reader replies;
};

static struct calls_stream *find(const struct init *init)
{
    for (struct stream *stream = LIST_FIRST(&init->streams.all); stream; stream = LIST_NEXT(stream, link))
        if (stream->type == &calls_stream_type && !stream->is_done && stream_is_active(init, stream))
            return (struct calls_stream *)stream;
    return NULL;
}

static bool has_whole_frame(struct frame_reader reader)
{
    struct frame frame;
    return frame_reader_next(&reader, &frame) != FRAME_PARTIAL;
}

static bool take(struct init *init, struct stream *stream, struct frame *frame)
{
    struct frame_reader *replies = &((struct calls_stream *)stream)->replies;
    replies->limit = MAX_FRAME_FROM_SUPERVISOR;
    frame_reader_compact(replies);
    buffer_append(&replies->bytes, frame->rest);
    stream->is_full = replies->bytes.length > MOST_UNSENT && has_whole_frame(*replies);
    return frame->type == FRAME_CHANNEL && init->settings.background && !replies->bytes.failed;
}

static bool pump(struct init *init, struct stream *stream)
{
    (void)init, (void)stream;
    return true;
}

static void end(struct init *init, struct stream *stream)
{
    (void)init;
    buffer_free(&((struct calls_stream *)stream)->replies.bytes);
}

const struct stream_type calls_stream_type = {sizeof(struct calls_stream), take, pump, end};

/* A frame that is too large is taken as it is, for the supervisor to refuse. */
static struct slice take_whole_frames(struct frame_reader *reader)
{
    struct frame frame;
    size_t start = reader->taken;
    enum frame_status status = FRAME_WHOLE;
    while (status == FRAME_WHOLE)
        status = frame_reader_next(reader, &frame);
    if (status == FRAME_TOO_LARGE)
        reader->taken = reader->bytes.length;
    return slice_after(slice_first(buffer_slice(&reader->bytes), reader->taken), start);
}

bool calls_stream_has_room(const struct init *init)
{
    const struct calls_stream *calls = init->settings.background ? find(init) : NULL;
    return calls && stream_has_room(&calls->stream);
}

void calls_stream_route(struct init *init)
{
    struct channel *runner = &init->runner->channel;
    struct calls_stream *calls = find(init);
    bool is_in_call = init->state == INIT_IN_CALL;
    bool has_changed = false;
    runner->in.limit = MAX_FRAME_FROM_RUNNER;
    for (struct slice rest = is_in_call || calls ? take_whole_frames(&runner->in) : (struct slice){0}; rest.length;
         rest = slice_after(rest, STREAM_WINDOW)) {
        frame_put_raw(is_in_call ? &init->link.out : &calls->stream.channel.out, FRAME_CHANNEL,
                      slice_first(rest, STREAM_WINDOW));
        has_changed = !is_in_call;
    }
    if (calls && init->runner->users && channel_unsent(runner) < MOST_UNSENT) {
        buffer_append(&runner->out, take_whole_frames(&calls->replies));
        has_changed |= calls->stream.is_full;
        calls->stream.is_full = false;
    }
    if (has_changed && !watcher_set(init, &calls->stream.watcher, EPOLLHUP | EPOLLOUT))
        calls_stream_end(init);
}

/* The event loop closes it, since the caller may be in the middle of another stream's turn. */
void calls_stream_end(struct init *init)
{
    struct calls_stream *calls = find(init);
    if (calls) {
        calls->stream.is_done = true;
        shutdown(calls->stream.channel.socket, SHUT_RDWR);
    }
}
