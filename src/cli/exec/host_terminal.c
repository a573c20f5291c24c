#include "cli/exec/host_terminal.h"

#include "base/file.h"
#include "base/thread.h"

static bool is_in_foreground(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground <= 0 || foreground == getpgrp();
}

void host_terminal_open(struct host_terminal *terminal)
{
    *terminal = (struct host_terminal){.shows = {false, isatty(STDOUT_FILENO), isatty(STDERR_FILENO)},
                                       .lock = PTHREAD_MUTEX_INITIALIZER};
    terminal->is_interactive = terminal->shows[STDOUT_FILENO] && terminal->shows[STDERR_FILENO] && is_in_foreground() &&
                               tcgetattr(STDIN_FILENO, &terminal->before) == 0;
    terminal->filters[STDOUT_FILENO].has_keyboard = terminal->is_interactive;
}

bool host_terminal_is_in_other_use(const struct host_terminal *terminal)
{
    struct termios modes;
    return !is_in_foreground() ||
           (!terminal->is_interactive && tcgetattr(STDIN_FILENO, &modes) == 0 && !(modes.c_lflag & ICANON));
}

struct winsize host_terminal_size(void)
{
    struct winsize size = {0};
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col ? size : (struct winsize){24, 80};
}

static void write_settings(struct host_terminal *terminal,
                           void (*list)(const struct escape_filter *filter, struct buffer *out))
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        SCOPED_BUFFER struct buffer text = {0};
        pthread_mutex_lock(&terminal->lock);
        list(&terminal->filters[fd], &text);
        pthread_mutex_unlock(&terminal->lock);
        (void)file_write_all(fd, buffer_slice(&text));
    }
}

void host_terminal_take(struct host_terminal *terminal)
{
    struct termios raw = terminal->before;
    bool was_raw = terminal->is_raw;
    cfmakeraw(&raw);
    terminal->is_raw = terminal->is_interactive && is_in_foreground() && tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    if (terminal->is_raw && !was_raw)
        write_settings(terminal, escape_filter_redo);
}

void host_terminal_give_back(struct host_terminal *terminal)
{
    write_settings(terminal, escape_filter_undo);
    /* What was typed for the command, such as a report of the mouse, is not for the shell. */
    if (terminal->is_raw)
        tcsetattr(STDIN_FILENO, TCSAFLUSH, &terminal->before);
    terminal->is_raw = false;
}

struct slice host_terminal_filter(struct host_terminal *terminal, int fd, struct slice bytes, struct buffer *room)
{
    if (!terminal->shows[fd])
        return bytes;
    SCOPED_LOCK(&terminal->lock);
    buffer_clear(room);
    escape_filter_feed(&terminal->filters[fd], bytes, room);
    return room->failed ? (struct slice){0} : buffer_slice(room);
}
