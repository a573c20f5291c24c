#include "engine/process/zygote/init/pipes.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "engine/process/zygote/init/spawning.h"

/* More than a terminal holds. */
#define TERMINAL_BACKLOG (256 * KILOBYTE)
#define END_INTERVAL (100 * MILLISECOND)

struct pipes pipes_make(struct stream *stream)
{
    return (struct pipes){{stream, -1}, {{stream, -1}, {stream, -1}}, -1};
}

/* Ours never blocks; the command's does. */
static bool make_pipe(int *ours, int *theirs, bool is_input)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    *ours = ends[is_input];
    *theirs = ends[!is_input];
    return fcntl(*ours, F_SETFL, O_NONBLOCK) == 0;
}

bool pipes_open(struct pipes *pipes, int theirs[3])
{
    return make_pipe(&pipes->input.fd, &theirs[0], true) && make_pipe(&pipes->output[0].fd, &theirs[1], false) &&
           make_pipe(&pipes->output[1].fd, &theirs[2], false);
}

bool pipes_open_terminal(struct pipes *pipes, uint64_t columns, uint64_t rows, int theirs[3])
{
    struct termios modes;
    int master = pipes->output[0].fd = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (master < 0 || unlockpt(master) != 0 || (pipes->input.fd = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0 ||
        (pipes->terminal = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        tcgetattr(master, &modes) != 0)
        return false;
    modes.c_iflag |= IUTF8;
    pipes_resize(pipes, columns, rows);
    for (int i = 0; i < 3; i++)
        if ((theirs[i] = fcntl(pipes->terminal, F_DUPFD_CLOEXEC, 0)) < 0)
            return false;
    return tcsetattr(master, TCSANOW, &modes) == 0;
}

void pipes_resize(const struct pipes *pipes, uint64_t columns, uint64_t rows)
{
    if (pipes->terminal >= 0)
        ioctl(pipes->output[0].fd, TIOCSWINSZ, &(struct winsize){(unsigned short)rows, (unsigned short)columns});
}

/* A terminal cannot be half closed, so it is sent the character that ends a file. That ends only one read, and is lost
 * if the program then turns line editing off. So it is sent again for each later read, and once after each such turn.
 */
static void end_terminal_input(struct pipes *pipes)
{
    struct termios modes;
    uint64_t now = clock_now();
    if (now < pipes->next_end || tcgetattr(pipes->input.fd, &modes) != 0)
        return;
    bool is_raw = !(modes.c_lflag & ICANON);
    bool is_due = is_raw ? !pipes->was_raw : poll(&(struct pollfd){pipes->terminal, POLLIN}, 1, 0) == 0;
    pipes->next_end = now + END_INTERVAL;
    if (!is_due || write(pipes->input.fd, &modes.c_cc[VEOF], 1) == 1)
        pipes->was_raw = is_raw;
}

static bool pump_input(struct init *init, struct pipes *pipes)
{
    struct stream *stream = pipes->input.stream;
    struct buffer *unwritten = &pipes->unwritten;
    if (unwritten->length) {
        ssize_t count = write(pipes->input.fd, unwritten->data, unwritten->length);
        pipes->is_unread |= count < 0 && errno != EAGAIN;
        size_t taken = pipes->is_unread ? unwritten->length : count > 0 ? (size_t)count : 0;
        buffer_drop_front(unwritten, taken);
        pipes->taken += taken;
    }
    if (pipes->taken && stream_has_room(stream)) {
        process_pair_write(&stream->channel.out, FRAME_INPUT_TAKEN, pipes->taken, pipes->is_unread);
        pipes->taken = 0;
    }
    if (pipes->input_ends && !unwritten->length && pipes->terminal >= 0)
        end_terminal_input(pipes);
    else if (pipes->input_ends && !unwritten->length)
        watcher_close(init, &pipes->input);
    return !unwritten->failed && watcher_set(init, &pipes->input, unwritten->length ? EPOLLOUT : 0);
}

/* Returns as read() does. */
static ssize_t carry(struct watcher *from, enum frame_type type, size_t most)
{
    struct buffer *out = &from->stream->channel.out;
    size_t before = out->length;
    size_t mark = frame_begin(out, type);
    char *room = buffer_reserve(out, most);
    ssize_t count = room ? read(from->fd, room, most) : 0;
    if (count > 0)
        buffer_commit(out, (size_t)count);
    frame_end(out, mark);
    if (count <= 0)
        buffer_truncate(out, before);
    return count < 0 && errno != EAGAIN ? 0 : count;
}

bool pipes_pump(struct init *init, struct pipes *pipes)
{
    for (size_t i = 0; i < COUNT_OF(pipes->output); i++) {
        struct watcher *output = &pipes->output[i];
        if (output->fd >= 0 && stream_has_room(output->stream) &&
            carry(output, i ? FRAME_STDERR : FRAME_STDOUT, PROCESS_OUTPUT_PIECE) == 0)
            watcher_close(init, output);
        if (!watcher_set(init, output, stream_has_room(output->stream) ? EPOLLIN : 0))
            return false;
    }
    return pump_input(init, pipes);
}

static void begin_draining(struct init *init, struct pipes *pipes)
{
    pipes->is_draining = true;
    watcher_close(init, &pipes->input);
    for (size_t i = 0; i < COUNT_OF(pipes->output); i++) {
        int waiting = TERMINAL_BACKLOG;
        (void)watcher_set(init, &pipes->output[i], 0);
        if (pipes->output[i].fd >= 0 && (pipes->terminal >= 0 || ioctl(pipes->output[i].fd, FIONREAD, &waiting) == 0))
            pipes->left[i] = (size_t)waiting;
    }
}

/* What it has left running may write for ever, so this takes no more than was there. */
bool pipes_drain(struct init *init, struct pipes *pipes)
{
    if (!pipes->is_draining)
        begin_draining(init, pipes);
    for (size_t i = 0; i < COUNT_OF(pipes->output); i++) {
        while (pipes->left[i] && stream_has_room(pipes->output[i].stream)) {
            ssize_t count = carry(&pipes->output[i], i ? FRAME_STDERR : FRAME_STDOUT,
                                  smaller(pipes->left[i], PROCESS_OUTPUT_PIECE));
            pipes->left[i] -= count > 0 ? (size_t)count : pipes->left[i];
        }
    }
    return !pipes->left[0] && !pipes->left[1];
}

void pipes_close(struct init *init, struct pipes *pipes)
{
    for (size_t i = 0; i < COUNT_OF(pipes->output); i++) {
        struct pollfd output = {pipes->output[i].fd};
        if (output.fd >= 0 && pipes->terminal < 0 && poll(&output, 1, 0) == 0)
            spawner_discard(init, output.fd);
        watcher_close(init, &pipes->output[i]);
    }
    watcher_close(init, &pipes->input);
    close_fd(&pipes->terminal);
    buffer_free(&pipes->unwritten);
}
