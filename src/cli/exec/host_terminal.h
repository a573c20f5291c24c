/* The person's terminal, while a command has the use of it. The command never gets a descriptor of it. */
#pragma once

#include <pthread.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "cli/exec/escape_filter.h"

struct host_terminal {
    bool is_interactive; /* it is all three streams, and this is the job in the foreground: the command gets a pty */
    bool is_raw;
    struct termios before;
    bool shows[3];        /* by descriptor: whether that output goes to a terminal */
    pthread_mutex_t lock; /* guards the filters */
    struct escape_filter filters[3];
};

/* Changes nothing yet. */
void host_terminal_open(struct host_terminal *terminal);

/* Whether what is typed is for another job, or for a pager in the same pipeline. */
bool host_terminal_is_in_other_use(const struct host_terminal *terminal);
struct winsize host_terminal_size(void);

/* From taking to giving back, each key goes to an interactive command. Either may be repeated. */
void host_terminal_take(struct host_terminal *terminal);
void host_terminal_give_back(struct host_terminal *terminal);

/* Returns what to write to `fd` for a command's `bytes`: those, or what `room` is filled with. Any thread may call. */
struct slice host_terminal_filter(struct host_terminal *terminal, int fd, struct slice bytes, struct buffer *room);
