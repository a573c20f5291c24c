#include "wire/multiplexer.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* The credit that is used only once a socket has hung up, for what that still holds. So a close is never stuck behind
 * a reader that has stopped. */
#define RESERVE (384 * KILOBYTE)
#define WINDOW (MULTIPLEXER_CREDIT - RESERVE)
#define LEAST_CREDIT (WINDOW / 4)
/* No socket is read while this much waits for the trunk. */
#define MOST_UNSENT (128 * KILOBYTE)
/* Only a peer that has stopped reading lets the small frames add up to this. */
#define MOST_BACKLOG (4 * MEGABYTE)
#define READ_SIZE (128 * KILOBYTE)
#define MOST_EVENTS 64
#define SOCKET_EVENTS (EPOLLIN | EPOLLRDHUP | EPOLLET)

/* A number is free again once each end has sent FRAME_MUX_CLOSE, which it does as it closes its socket. */
struct carried {
    uint64_t number;
    uint64_t tag;
    int socket;

    /* What epoll has said of the socket, and no later call has contradicted. */
    bool is_readable;
    bool is_blocked;
    bool is_ending;
    bool has_hung_up;

    uint64_t credit; /* what may still be sent */
    bool is_drained; /* the socket has given its end of file */
    bool has_sent_end;

    struct buffer pending; /* received, and not yet written to the socket */
    uint64_t owed;         /* written, and not yet credited */
    bool has_heard_end;
    bool has_passed_end;
    bool has_heard_close;
};

static bool fail_with(int cause)
{
    errno = cause;
    return false;
}

static size_t unsent(const struct multiplexer *multiplexer)
{
    return multiplexer->out.length - multiplexer->sent;
}

static size_t begin(struct multiplexer *multiplexer, enum frame_type type, const struct carried *stream)
{
    size_t mark = frame_begin(&multiplexer->out, type);
    frame_put_number(&multiplexer->out, stream->number);
    return mark;
}

static void say(struct multiplexer *multiplexer, enum frame_type type, const struct carried *stream)
{
    frame_end(&multiplexer->out, begin(multiplexer, type, stream));
}

static bool watch(const struct multiplexer *multiplexer, int change, struct carried *stream, uint32_t events)
{
    return epoll_ctl(multiplexer->events, change, stream ? stream->socket : multiplexer->trunk,
                     &(struct epoll_event){events, {.ptr = stream}}) == 0;
}

/* Waiting for the trunk to take more is also how it comes back to work that it has left. */
static bool watch_trunk(struct multiplexer *multiplexer, bool has_work)
{
    uint32_t before = multiplexer->trunk_events;
    multiplexer->trunk_events = EPOLLIN | (has_work ? EPOLLOUT : 0U);
    return before == multiplexer->trunk_events ||
           watch(multiplexer, before ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, NULL, multiplexer->trunk_events);
}

bool multiplexer_start(struct multiplexer *multiplexer, int trunk, struct multiplexer_hooks hooks)
{
    *multiplexer = (struct multiplexer){hooks, epoll_create1(EPOLL_CLOEXEC), trunk,
                                        .in.limit = MULTIPLEXER_MAX_DATA + sizeof(uint64_t)};
    return multiplexer->events >= 0 && fcntl(trunk, F_SETFL, O_NONBLOCK) == 0 && watch_trunk(multiplexer, false);
}

/* Takes over `socket`, which may be -1, only if it succeeds. */
static struct carried *add(struct multiplexer *multiplexer, uint64_t number, int socket, uint64_t tag)
{
    struct carried *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct carried){number, tag, socket, .credit = MULTIPLEXER_CREDIT};
    if (socket >= 0 && !watch(multiplexer, EPOLL_CTL_ADD, stream, SOCKET_EVENTS)) {
        free(stream);
        return NULL;
    }
    multiplexer->count = larger(multiplexer->count, number + 1);
    return multiplexer->streams[number] = stream;
}

static void close_socket(struct multiplexer *multiplexer, struct carried *stream)
{
    if (stream->socket < 0)
        return;
    /* A child that is being started may hold the socket too, and closing would not then stop its events. */
    (void)watch(multiplexer, EPOLL_CTL_DEL, stream, 0);
    close_fd(&stream->socket);
    stream->owed += stream->pending.length;
    buffer_free(&stream->pending);
    if (multiplexer->hooks.closed)
        multiplexer->hooks.closed(multiplexer->hooks.context, stream->tag);
}

static void forget(struct multiplexer *multiplexer, struct carried *stream)
{
    close_socket(multiplexer, stream);
    multiplexer->streams[stream->number] = NULL;
    free(stream);
    while (multiplexer->count && !multiplexer->streams[multiplexer->count - 1])
        multiplexer->count--;
}

void multiplexer_close(struct multiplexer *multiplexer)
{
    while (multiplexer->count)
        forget(multiplexer, multiplexer->streams[multiplexer->count - 1]);
    close_fd(&multiplexer->events);
    close_fd(&multiplexer->trunk);
    buffer_free(&multiplexer->in.bytes);
    buffer_free(&multiplexer->out);
    multiplexer->sent = 0;
}

bool multiplexer_carry(struct multiplexer *multiplexer, const struct stream_header *header, int socket, uint64_t tag)
{
    uint64_t number = multiplexer->hooks.is_machine ? MULTIPLEXER_MAX_STREAMS : 0;
    uint64_t end = multiplexer->hooks.is_machine ? COUNT_OF(multiplexer->streams) : MULTIPLEXER_MAX_STREAMS;
    while (number < end && multiplexer->streams[number])
        number++;
    if (multiplexer->trunk < 0 || number == end || unsent(multiplexer) > MOST_BACKLOG)
        return fail_with(multiplexer->trunk < 0 ? EPIPE : EMFILE);
    struct carried *stream = watch_trunk(multiplexer, true) ? add(multiplexer, number, socket, tag) : NULL;
    if (!stream)
        return false;
    size_t mark = begin(multiplexer, FRAME_MUX_OPEN, stream);
    stream_header_write(&multiplexer->out, header);
    frame_end(&multiplexer->out, mark);
    return true;
}

int multiplexer_open(struct multiplexer *multiplexer, const struct stream_header *header, uint64_t tag)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    SCOPED_FD int ours = ends[0];
    SCOPED_FD int theirs = ends[1];
    /* The kernel doubles this, and may go a little over. It must all fit in the reserve. */
    setsockopt(theirs, SOL_SOCKET, SO_SNDBUF, &(int){RESERVE / 4}, sizeof(int));
    if (!multiplexer_carry(multiplexer, header, ours, tag))
        return -1;
    take_fd(&ours);
    return take_fd(&theirs);
}

static bool take_opening(struct multiplexer *multiplexer, uint64_t number, struct slice rest)
{
    struct frame_reader reader = {{(char *)rest.data, rest.length}, .limit = SIZE_MAX};
    struct stream_header header = {0};
    struct frame frame;
    if (!multiplexer->hooks.connect || multiplexer->streams[number] ||
        multiplexer->hooks.is_machine != (number < MULTIPLEXER_MAX_STREAMS) ||
        frame_reader_next(&reader, &frame) != FRAME_WHOLE || !stream_header_read(&frame, &header))
        return fail_with(EPROTO);
    SCOPED_FD int socket = multiplexer->hooks.connect(multiplexer->hooks.context, &header);
    struct carried *stream = add(multiplexer, number, socket, MULTIPLEXER_THEIRS);
    if (stream && take_fd(&socket) < 0)
        say(multiplexer, FRAME_MUX_CLOSE, stream);
    return stream;
}

static bool take_data(struct multiplexer *multiplexer, struct carried *stream, struct slice data)
{
    if (!data.length || stream->has_heard_end ||
        stream->pending.length + stream->owed + data.length > MULTIPLEXER_CREDIT)
        return fail_with(EPROTO);
    if (stream->socket < 0) {
        stream->owed += data.length;
        return true;
    }
    if (multiplexer->hooks.moved)
        multiplexer->hooks.moved(multiplexer->hooks.context, stream->tag, data.length, false);
    buffer_append(&stream->pending, data);
    return !stream->pending.failed || fail_with(ENOMEM);
}

/* A writer is told at once that nobody reads. An init acts on a hang-up without reading on, so in the machine the
 * socket is given room for all that is left, and can be closed now. */
static void take_close(struct multiplexer *multiplexer, struct carried *stream)
{
    /* The very next frame may open this number again. */
    if (stream->socket < 0) {
        forget(multiplexer, stream);
        return;
    }
    stream->has_heard_close = true;
    if (!stream->pending.length)
        return;
    shutdown(stream->socket, SHUT_RD);
    if (multiplexer->hooks.is_machine)
        setsockopt(stream->socket, SOL_SOCKET, SO_SNDBUFFORCE, &(int){4 * MULTIPLEXER_CREDIT}, sizeof(int));
    stream->is_blocked = false;
}

static bool take_frame(struct multiplexer *multiplexer, struct frame *frame)
{
    uint64_t number = frame_take_number(frame);
    if (frame->broken || number >= COUNT_OF(multiplexer->streams))
        return fail_with(EPROTO);
    if (frame->type == FRAME_MUX_OPEN && unsent(multiplexer) > MOST_BACKLOG)
        return fail_with(EPROTO);
    if (frame->type == FRAME_MUX_OPEN)
        return take_opening(multiplexer, number, frame->rest);
    struct carried *stream = multiplexer->streams[number];
    if (!stream || stream->has_heard_close)
        return fail_with(EPROTO);
    if (frame->type == FRAME_MUX_DATA)
        return take_data(multiplexer, stream, frame->rest);
    uint64_t credit = frame->type == FRAME_MUX_CREDIT ? frame_take_number(frame) : 0;
    if (credit >= LEAST_CREDIT && credit <= MULTIPLEXER_CREDIT - stream->credit)
        stream->credit += credit;
    else if (frame->type == FRAME_MUX_END && !stream->has_heard_end)
        stream->has_heard_end = true;
    else if (frame->type == FRAME_MUX_CLOSE)
        take_close(multiplexer, stream);
    else
        return fail_with(EPROTO);
    return frame_is_spent(frame) || fail_with(EPROTO);
}

static bool read_trunk(struct multiplexer *multiplexer)
{
    frame_reader_compact(&multiplexer->in);
    char *room = buffer_reserve(&multiplexer->in.bytes, READ_SIZE);
    if (!room)
        return fail_with(ENOMEM);
    /* A virtio port gives a page at a time. */
    size_t total = 0;
    ssize_t count = 0;
    while (total < READ_SIZE && (count = read(multiplexer->trunk, room + total, READ_SIZE - total)) > 0)
        total += (size_t)count;
    if (!total)
        return (count < 0 && (errno == EAGAIN || errno == EINTR)) || fail_with(EPIPE);
    buffer_commit(&multiplexer->in.bytes, total);
    struct frame frame;
    enum frame_status status = FRAME_WHOLE;
    while ((status = frame_reader_next(&multiplexer->in, &frame)) == FRAME_WHOLE)
        if (!take_frame(multiplexer, &frame))
            return false;
    return status == FRAME_PARTIAL || fail_with(EPROTO);
}

static bool write_trunk(struct multiplexer *multiplexer)
{
    struct buffer *out = &multiplexer->out;
    if (out->failed)
        return fail_with(ENOMEM);
    for (ssize_t count = 1; count > 0 && unsent(multiplexer); multiplexer->sent += count > 0 ? (size_t)count : 0) {
        const char *data = out->data + multiplexer->sent;
        /* The machine's end is no socket. */
        count = multiplexer->hooks.is_machine ? write(multiplexer->trunk, data, unsent(multiplexer))
                                              : send(multiplexer->trunk, data, unsent(multiplexer), MSG_NOSIGNAL);
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            return fail_with(EPIPE);
    }
    if (multiplexer->sent >= unsent(multiplexer)) {
        buffer_drop_front(out, multiplexer->sent);
        multiplexer->sent = 0;
    }
    return true;
}

/* From the trunk to the socket. What its reader will never take is dropped, so that the other end is not held up. */
static bool deliver(const struct multiplexer *multiplexer, struct carried *stream)
{
    struct buffer *pending = &stream->pending;
    if (pending->length && (!stream->is_blocked || stream->has_hung_up)) {
        ssize_t count = send(stream->socket, pending->data, pending->length, MSG_DONTWAIT | MSG_NOSIGNAL);
        size_t taken = count >= 0 ? (size_t)count : errno == EAGAIN ? 0 : pending->length;
        buffer_drop_front(pending, taken);
        stream->owed += taken;
        if (!pending->length)
            buffer_free(pending);
        else if (!watch(multiplexer, EPOLL_CTL_MOD, stream, SOCKET_EVENTS | EPOLLOUT))
            return false;
        stream->is_blocked = pending->length;
    }
    if (!pending->length && stream->has_heard_end && !stream->has_passed_end) {
        shutdown(stream->socket, SHUT_WR);
        stream->has_passed_end = true;
    }
    return true;
}

static size_t sendable(const struct carried *stream)
{
    if (stream->socket < 0 || !stream->is_readable || stream->is_drained || stream->has_heard_close)
        return 0;
    return smaller(stream->credit - (stream->has_hung_up ? 0 : smaller(stream->credit, RESERVE)), MULTIPLEXER_MAX_DATA);
}

/* From the socket to the trunk: one frame. */
static void gather(struct multiplexer *multiplexer, struct carried *stream)
{
    struct buffer *out = &multiplexer->out;
    size_t before = out->length;
    size_t most = sendable(stream);
    size_t mark = begin(multiplexer, FRAME_MUX_DATA, stream);
    char *room = buffer_reserve(out, most);
    ssize_t count = room ? recv(stream->socket, room, most, MSG_DONTWAIT) : 0;
    stream->is_drained = count == 0 || (count < 0 && errno != EAGAIN);
    stream->is_readable = count == (ssize_t)most || (count > 0 && stream->is_ending);
    if (count <= 0) {
        buffer_truncate(out, before);
        return;
    }
    buffer_commit(out, (size_t)count);
    frame_end(out, mark);
    stream->credit -= (size_t)count;
    if (multiplexer->hooks.moved)
        multiplexer->hooks.moved(multiplexer->hooks.context, stream->tag, (size_t)count, true);
}

static bool is_due_credit(const struct carried *stream)
{
    return stream->socket >= 0 && stream->owed >= LEAST_CREDIT && !stream->has_heard_close;
}

static void pass_endings(struct multiplexer *multiplexer, struct carried *stream)
{
    if (stream->has_heard_close ? !stream->pending.length : stream->is_drained && stream->has_hung_up) {
        close_socket(multiplexer, stream);
        say(multiplexer, FRAME_MUX_CLOSE, stream);
    } else if (stream->is_drained && !stream->has_sent_end) {
        stream->has_sent_end = true;
        say(multiplexer, FRAME_MUX_END, stream);
    }
}

/* Sets `has_work` if it has more to send. */
static bool advance(struct multiplexer *multiplexer, struct carried *stream, bool *has_work)
{
    if (stream->socket >= 0) {
        if (!deliver(multiplexer, stream))
            return false;
        if (is_due_credit(stream) && unsent(multiplexer) < 2 * MOST_UNSENT) {
            size_t mark = begin(multiplexer, FRAME_MUX_CREDIT, stream);
            frame_put_number(&multiplexer->out, stream->owed);
            frame_end(&multiplexer->out, mark);
            stream->owed = 0;
        }
        if (sendable(stream) && unsent(multiplexer) < MOST_UNSENT) {
            gather(multiplexer, stream);
            multiplexer->turn = stream->number + 1;
        }
        pass_endings(multiplexer, stream);
    }
    *has_work |= sendable(stream) || is_due_credit(stream);
    if (stream->socket < 0 && stream->has_heard_close)
        forget(multiplexer, stream);
    return true;
}

static bool note(const struct multiplexer *multiplexer, struct carried *stream, uint32_t events)
{
    stream->has_hung_up |= (events & (EPOLLHUP | EPOLLERR)) != 0;
    stream->is_ending |= stream->has_hung_up || events & EPOLLRDHUP;
    stream->is_readable |= stream->is_ending || events & EPOLLIN;
    if (!(events & EPOLLOUT))
        return true;
    stream->is_blocked = false;
    return watch(multiplexer, EPOLL_CTL_MOD, stream, SOCKET_EVENTS);
}

bool multiplexer_serve(struct multiplexer *multiplexer)
{
    struct epoll_event events[MOST_EVENTS];
    int count = epoll_wait(multiplexer->events, events, MOST_EVENTS, 0);
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr ? !note(multiplexer, events[i].data.ptr, events[i].events)
                               : events[i].events & ~(uint32_t)EPOLLOUT && !read_trunk(multiplexer))
            return false;
    bool has_work = false;
    for (size_t i = 0, all = multiplexer->count, first = multiplexer->turn; i < all; i++) {
        struct carried *stream = multiplexer->streams[(first + i) % all];
        if (stream && !advance(multiplexer, stream, &has_work))
            return false;
    }
    return write_trunk(multiplexer) && watch_trunk(multiplexer, has_work || unsent(multiplexer));
}
