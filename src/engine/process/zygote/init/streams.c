#include "engine/process/zygote/init/streams.h"

#include <sys/socket.h>

#include "engine/process/zygote/init/calls_stream.h"
#include "engine/process/zygote/init/file_stream.h"
#include "engine/process/zygote/init/init.h"
#include "engine/process/zygote/init/ports.h"
#include "engine/process/zygote/init/processes.h"

#define MOST_EVENTS_A_TURN 16

static const struct stream_type *const types[STREAM_KIND_COUNT] = {
    [STREAM_PROCESS] = &process_stream,      [STREAM_FILE] = &file_stream_type,
    [STREAM_PORT] = &port_stream_type,       [STREAM_HOST_CALLS] = &calls_stream_type,
    [STREAM_NETWORK] = &network_stream_type,
};

static bool watch(int poller, struct watcher *watcher, uint32_t events)
{
    int change = !watcher->events ? EPOLL_CTL_ADD : events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;
    if (events != watcher->events &&
        epoll_ctl(poller, change, watcher->fd, &(struct epoll_event){events, {.ptr = watcher}}) != 0)
        return false;
    watcher->events = events;
    return true;
}

bool watcher_set(struct init *init, struct watcher *watcher, uint32_t events)
{
    return watcher->fd < 0 || watch(init->streams.events, watcher, events);
}

void watcher_close(struct init *init, struct watcher *watcher)
{
    (void)watcher_set(init, watcher, 0);
    close_fd(&watcher->fd);
}

int streams_open(struct streams *streams)
{
    int ends[2];
    if ((streams->events = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    SCOPED_FD int theirs = ends[1];
    streams->listener = (struct watcher){NULL, ends[0]};
    return watch(streams->events, &streams->listener, EPOLLIN) ? take_fd(&theirs) : -1;
}

void stream_close(struct init *init, struct stream *stream)
{
    stream_rest(init, stream);
    stream_leave(init, stream);
    init->last_used = clock_now();
    LIST_REMOVE(stream, link);
    stream->type->close(init, stream);
    (void)watcher_set(init, &stream->watcher, 0);
    channel_close(&stream->channel);
    free(stream);
}

static bool take_frames(struct init *init, struct stream *stream)
{
    struct frame frame;
    enum frame_status status = FRAME_PARTIAL;
    while (!stream->is_full && !stream->is_done &&
           (status = frame_reader_next(&stream->channel.in, &frame)) == FRAME_WHOLE)
        if (!stream->type->take(init, stream, &frame))
            return false;
    return status != FRAME_TOO_LARGE;
}

static bool advance(struct init *init, struct stream *stream)
{
    struct channel *channel = &stream->channel;
    stream->has_more = stream->is_due = false;
    if (!channel_push(channel) || !take_frames(init, stream))
        return false;
    bool was_full = stream->is_full;
    if ((!stream->is_done && !stream->type->pump(init, stream)) || (stream->is_done && !channel_push(channel)))
        return false;
    /* Frames that were held back are no event. What was just added is sent at the next turn, which pumps again. */
    bool has_work = channel_unsent(channel) || (!stream->is_done && (stream->has_more || was_full > stream->is_full));
    bool reads = !stream->is_full && !stream->is_done;
    return (has_work || !stream->is_done) &&
           watcher_set(init, &stream->watcher, EPOLLHUP | (reads ? EPOLLIN : 0U) | (has_work ? EPOLLOUT : 0U));
}

void stream_advance(struct init *init, struct stream *stream)
{
    if (!advance(init, stream))
        stream_close(init, stream);
}

static void accept_stream(struct init *init)
{
    struct stream_header header;
    SCOPED_FD int socket = stream_accept(init->streams.listener.fd, &header);
    if (socket < 0) {
        watcher_close(init, &init->streams.listener);
        return;
    }
    struct stream *stream = types[header.kind] ? calloc(1, types[header.kind]->size) : NULL;
    if (!stream)
        return;
    *stream = (struct stream){types[header.kind], header, channel_make(socket, MAX_STREAM_FRAME),
                              .watcher = {stream, socket}};
    take_fd(&socket);
    LIST_INSERT_HEAD(&init->streams.all, stream, link);
    if (!watcher_set(init, &stream->watcher, EPOLLHUP | EPOLLIN))
        stream_close(init, stream);
}

/* One event at a time, since serving it may close another's stream. */
void streams_serve(struct init *init)
{
    struct epoll_event event;
    for (int served = 0; served < MOST_EVENTS_A_TURN && epoll_wait(init->streams.events, &event, 1, 0) == 1; served++) {
        struct watcher *watcher = event.data.ptr;
        struct stream *stream = watcher->stream;
        if (!stream || watcher == &stream->watcher)
            init->last_used = clock_now();
        if (!stream)
            accept_stream(init);
        else if (watcher == &stream->watcher &&
                 (event.events & (EPOLLHUP | EPOLLERR) || (event.events & EPOLLIN && !channel_pull(&stream->channel))))
            stream_close(init, stream);
        else
            stream_advance(init, stream);
    }
}

bool streams_are_supervised(const struct streams *streams)
{
    for (const struct stream *stream = LIST_FIRST(&streams->all); stream; stream = LIST_NEXT(stream, link))
        if (stream->header.kind != STREAM_FILE && stream->header.kind != STREAM_NETWORK)
            return true;
    return false;
}

static uint64_t due_time(const struct stream *stream)
{
    return stream->is_due ? 0 : stream->deadline ? stream->deadline : NEVER;
}

uint64_t streams_next_due(const struct streams *streams)
{
    uint64_t next = NEVER;
    for (const struct stream *stream = LIST_FIRST(&streams->all); stream; stream = LIST_NEXT(stream, link))
        next = smaller(next, due_time(stream));
    return next;
}

/* A stream that is closed ends the round, since it may have taken others with it. Those that are left stay due. */
void streams_serve_due(struct init *init, uint64_t now)
{
    for (struct stream *stream = LIST_FIRST(&init->streams.all); stream; stream = LIST_NEXT(stream, link)) {
        if (due_time(stream) > now)
            continue;
        stream->deadline = stream->deadline <= now ? 0 : stream->deadline;
        if (!advance(init, stream)) {
            stream_close(init, stream);
            return;
        }
    }
}

struct stream *streams_next_running(const struct streams *streams, const struct stream *after)
{
    struct stream *stream = after ? LIST_NEXT(after, link) : LIST_FIRST(&streams->all);
    while (stream && !stream->role)
        stream = LIST_NEXT(stream, link);
    return stream;
}

void streams_note_tick(const struct streams *streams)
{
    for (struct stream *stream = NULL; (stream = streams_next_running(streams, stream));)
        stream->is_due = true;
}

struct stream *streams_find_owner(struct init *init, pid_t process)
{
    struct stream *stream = NULL;
    while ((stream = streams_next_running(&init->streams, stream)) && !stream->type->owns(init, stream, process)) {
    }
    return stream;
}

void streams_close_copy(struct init *init, uint64_t copy)
{
    for (struct stream *stream = LIST_FIRST(&init->streams.all); stream;) {
        bool is_closed = stream->header.copy == copy;
        if (is_closed)
            stream_close(init, stream);
        stream = is_closed ? LIST_FIRST(&init->streams.all) : LIST_NEXT(stream, link);
    }
}
