/* Joins this process's input, output and signals to a command in a sandbox. */
#pragma once

#include "cli/exec/host_terminal.h"
#include "supervisor/sandbox/process.h"

struct passthrough_end {
    int status;         /* not 0 if this side gave the command up, which is then still to be ended */
    struct error error; /* why, if that is to be said */
};

/* Returns once the command's output has ended, with the terminal given back. `cancel` is for a Ctrl-C that came
 * before this began. */
struct passthrough_end passthrough_run(struct sandbox *sandbox, uint64_t process, struct host_terminal *terminal,
                                       int cancel);
