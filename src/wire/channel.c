#include "wire/channel.h"

#include <poll.h>
#include <sys/socket.h>

#define READ_SIZE (128 * KILOBYTE)

struct channel channel_make(int socket, size_t limit)
{
    return (struct channel){.socket = socket, .in.limit = limit};
}

void channel_close(struct channel *channel)
{
    close_fd(&channel->socket);
    buffer_free(&channel->out);
    buffer_free(&channel->in.bytes);
}

static bool fail_with(struct channel *channel, int failure)
{
    channel->failure = failure;
    return false;
}

static bool send_some(struct channel *channel, int flags)
{
    if (channel->out.failed)
        return fail_with(channel, ENOMEM);
    while (channel_unsent(channel)) {
        ssize_t count =
            send(channel->socket, channel->out.data + channel->sent, channel_unsent(channel), flags | MSG_NOSIGNAL);
        if (count >= 0)
            channel->sent += (size_t)count;
        else if (errno == EAGAIN)
            return true;
        else if (errno != EINTR)
            return fail_with(channel, errno);
    }
    buffer_clear(&channel->out);
    channel->sent = 0;
    return true;
}

static bool receive_some(struct channel *channel, int flags)
{
    frame_reader_compact(&channel->in);
    char *room = buffer_reserve(&channel->in.bytes, READ_SIZE);
    if (!room)
        return fail_with(channel, ENOMEM);
    ssize_t count = recv(channel->socket, room, READ_SIZE, flags);
    if (count > 0)
        buffer_commit(&channel->in.bytes, (size_t)count);
    else if (count == 0 || (errno != EAGAIN && errno != EINTR))
        return fail_with(channel, count == 0 ? channel->failure : errno);
    return true;
}

/* True if bytes came. A failure is left for the ordinary read to find again. */
static bool spin(struct channel *channel)
{
    uint64_t until = clock_now() + channel->spin;
    char byte = 0;
    channel->spin = 0;
    while (recv(channel->socket, &byte, 1, MSG_DONTWAIT | MSG_PEEK) <= 0)
        if (clock_now() >= until)
            return false;
    return receive_some(channel, MSG_DONTWAIT);
}

/* Sends what can be sent, waits, and reads what has come. */
static enum wait_result exchange(struct channel *channel, struct wait wait)
{
    /* A peer that has gone may have said why first, so reading goes on to the end of file. */
    if (!send_some(channel, MSG_DONTWAIT) && channel->failure != EPIPE)
        return WAIT_FAILED;
    /* The wait may be long, and the last frame may have been large. */
    frame_reader_compact(&channel->in);
    bool only_reading = channel_unsent(channel) == 0;
    if (only_reading && channel->spin && spin(channel))
        return WAIT_READY;
    bool blocking = only_reading && wait.deadline == NEVER && wait.cancel < 0 && !wait.wake;
    enum wait_result result =
        blocking ? WAIT_READY : wait_for(channel->socket, only_reading ? POLLIN : POLLIN | POLLOUT, wait);
    if (result == WAIT_FAILED)
        channel->failure = errno;
    if (result != WAIT_READY)
        return result;
    return receive_some(channel, blocking ? 0 : MSG_DONTWAIT) ? WAIT_READY : WAIT_FAILED;
}

enum wait_result channel_receive(struct channel *channel, struct wait wait, struct frame *frame)
{
    for (bool has_read = false;; has_read = true) {
        enum frame_status status = frame_reader_next(&channel->in, frame);
        if (status == FRAME_WHOLE)
            return WAIT_READY;
        if (status == FRAME_TOO_LARGE) {
            channel->failure = EMSGSIZE;
            return WAIT_FAILED;
        }
        /* A peer that never stops sending must not put the deadline off. */
        if (has_read && clock_now() >= wait.deadline)
            return WAIT_DEADLINE;
        enum wait_result result = exchange(channel, wait);
        if (result != WAIT_READY)
            return result;
    }
}

bool channel_flush(struct channel *channel)
{
    return send_some(channel, 0);
}

bool channel_push(struct channel *channel)
{
    bool sound = send_some(channel, MSG_DONTWAIT);
    /* A writer that stays just ahead of its reader would otherwise never start the buffer again. */
    if (channel->sent > MEGABYTE && channel->sent > channel_unsent(channel)) {
        buffer_drop_front(&channel->out, channel->sent);
        channel->sent = 0;
    }
    return sound;
}

bool channel_pull(struct channel *channel)
{
    return receive_some(channel, MSG_DONTWAIT);
}
