#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#include "engine/process/zygote/init/calls_stream.h"
#include "engine/process/zygote/init/init.h"

#define READ_SIZE (64 * KILOBYTE)
/* Printing is unbuffered, so a little is left to gather before it is read. */
#define GATHERING_TIME (2 * MILLISECOND)
#define MOST_DRAINING_READS 128
#define MOST_DISCARDS 1024
/* Of each stream, the last part of what was printed between calls. */
#define MOST_BACKLOG (64 * KILOBYTE)

static bool is_heard(const struct init *init)
{
    return init->state == INIT_IN_CALL && !init->call.limits.is_own;
}

/* It then starts with a whole line, if it has one. */
static void trim(struct backlog *backlog)
{
    if (backlog->bytes.length <= MOST_BACKLOG)
        return;
    const char *start = backlog->bytes.data + backlog->bytes.length - MOST_BACKLOG;
    const char *line_end = memchr(start, '\n', MOST_BACKLOG / 2);
    size_t count = (size_t)((line_end ? line_end + 1 : start) - backlog->bytes.data);
    buffer_drop_front(&backlog->bytes, count);
    backlog->dropped += count;
}

static void put_output(struct init *init, size_t stream, struct slice bytes)
{
    if (is_heard(init) && !init->call.is_rerunning) {
        frame_put_raw(&init->link.out, stream ? FRAME_STDERR : FRAME_STDOUT, bytes);
    } else if (!is_heard(init) && init->copies.active) {
        struct backlog *backlog = &init->copies.active->backlogs[stream];
        buffer_append(&backlog->bytes, bytes);
        if (backlog->bytes.length > 4 * MOST_BACKLOG)
            trim(backlog);
    }
}

void relay_send_backlog(struct init *init)
{
    for (size_t stream = 0; is_heard(init) && stream < 2; stream++) {
        struct backlog *backlog = &init->copies.active->backlogs[stream];
        char note[80];
        trim(backlog);
        if (backlog->dropped) {
            snprintf(note, sizeof note, "[%" PRIu64 " bytes printed between calls were dropped]\n", backlog->dropped);
            put_output(init, stream, slice_of(note));
        }
        if (backlog->bytes.length)
            put_output(init, stream, buffer_slice(&backlog->bytes));
        buffer_free(&backlog->bytes);
        *backlog = (struct backlog){0};
    }
}

/* Reads once from each stream. Returns the most that either gave. */
static size_t carry_output(struct init *init)
{
    char bytes[READ_SIZE];
    size_t most = 0;
    for (size_t stream = 0; stream < 2; stream++) {
        int *from = &init->runner->output[stream];
        ssize_t count = *from < 0 ? 0 : read(*from, bytes, sizeof bytes);
        if (count > 0)
            put_output(init, stream, (struct slice){bytes, (size_t)count});
        else if (count == 0 || errno != EAGAIN)
            close_fd(from);
        most = count > 0 ? larger(most, (size_t)count) : most;
    }
    return most;
}

void relay_drain_output(struct init *init)
{
    for (int reads = 0; reads < MOST_DRAINING_READS && carry_output(init) == READ_SIZE;)
        reads++;
}

void relay_tell(struct init *init, const char *format, ...)
{
    char text[256];
    SCOPED_BUFFER struct buffer line = {0};
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    buffer_format(&line, "cloche: %s\n", text);
    relay_drain_output(init);
    put_output(init, 1, buffer_slice(&line));
}

static bool carry_whole_frames(struct init *init)
{
    struct channel *channel = &init->runner->channel;
    size_t before = channel->in.bytes.length - channel->in.taken;
    init->runner->has_closed_channel |= !channel_pull(channel);
    bool has_read = channel->in.bytes.length - channel->in.taken > before;
    calls_stream_route(init);
    return has_read;
}

/* Reads once, into a frame for the supervisor. Returns whether there may be more. */
static bool carry_channel(struct init *init)
{
    if (init->settings.background)
        return carry_whole_frames(init);
    struct buffer *out = &init->link.out;
    size_t before = out->length;
    size_t mark = frame_begin(out, FRAME_CHANNEL);
    char *room = buffer_reserve(out, READ_SIZE);
    ssize_t count = room ? recv(init->runner->channel.socket, room, READ_SIZE, MSG_DONTWAIT) : 0;
    init->runner->has_closed_channel |= count == 0 || (count < 0 && errno != EAGAIN);
    if (count > 0)
        buffer_commit(out, (size_t)count);
    frame_end(out, mark);
    if (count <= 0)
        buffer_truncate(out, before);
    return count > 0;
}

void relay_drain_channel(struct init *init)
{
    for (int reads = 0; reads < MOST_DRAINING_READS && carry_channel(init);)
        reads++;
}

void relay_discard(struct init *init)
{
    struct runner *runner = init->runner;
    char unread[READ_SIZE];
    for (int reads = 0; reads < MOST_DISCARDS && recv(runner->own_end, unread, sizeof unread, MSG_DONTWAIT) > 0;)
        reads++;
    runner->channel.in.taken = runner->channel.in.bytes.length;
    buffer_clear(&runner->channel.out);
    runner->channel.sent = 0;
}

void relay_push(struct init *init)
{
    struct channel *channel = &init->runner->channel;
    if (init->settings.background)
        calls_stream_route(init);
    if (!channel_unsent(channel))
        return;
    /* It is a call, or the answer of a tool that may have changed the host's files. */
    if (channel->sent == 0)
        overlays_refresh(&init->space.overlays);
    if (!channel_push(channel)) {
        buffer_clear(&channel->out);
        channel->sent = 0;
    }
}

void relay_watch(const struct init *init, struct pollfd *watched, uint64_t now)
{
    const struct runner *runner = init->runner;
    bool has_room = channel_unsent(&init->link) < MOST_UNSENT;
    /* What an interpreter prints as it starts is read only if it fails. */
    bool reads_output = has_room && now >= init->next_read && init->state != INIT_STARTING;
    bool reads_channel = init->state == INIT_IN_CALL ? has_room : calls_stream_has_room(init);
    short events = (short)((reads_channel ? POLLIN : 0) | (channel_unsent(&runner->channel) ? POLLOUT : 0));
    watched[RELAY_CHANNEL] =
        (struct pollfd){runner->has_closed_channel || !events ? -1 : runner->channel.socket, events};
    watched[RELAY_STDOUT] = (struct pollfd){reads_output ? runner->output[0] : -1, POLLIN};
    watched[RELAY_STDERR] = (struct pollfd){reads_output ? runner->output[1] : -1, POLLIN};
}

void relay_serve(struct init *init, const struct pollfd *watched, uint64_t now)
{
    /* What was printed before a call is to be seen before what that prints. */
    bool has_call = watched[RELAY_CHANNEL].events & POLLIN && watched[RELAY_CHANNEL].revents & (POLLIN | POLLHUP);
    if (has_call || watched[RELAY_STDOUT].revents || watched[RELAY_STDERR].revents)
        init->next_read = carry_output(init) < READ_SIZE / 4 ? now + GATHERING_TIME : 0;
    if (has_call)
        carry_channel(init);
}
