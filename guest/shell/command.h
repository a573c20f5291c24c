/* A program that a live sandbox runs for its caller. The shell's runner and the native Python's share this. */
#pragma once

#include "base/scope.h"

struct command {
    char *const *arguments;
    char *const *environment; /* its PATH is searched */
    const char *folder;
    int streams[3];
    const char *program; /* if it is not arguments[0] */
};

/* Runs it in a process group of its own, which SIGINT kills meanwhile. Returns what a shell would: its exit status,
 * 128 and its signal, or 127 or 126 after a line on its stderr. A negated errno says that no process could be made. */
MUST_CHECK int command_run(const struct command *command);
