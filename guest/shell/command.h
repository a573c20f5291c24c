/* The bash that runs one call of a live shell. */
#pragma once

#include "base/scope.h"

struct command {
    char *const *arguments;
    char *const *environment;
    const char *folder;
    int streams[3];
    const char *program;
};

/* Runs it in a process group of its own, which SIGINT kills meanwhile. Returns what a shell would: its exit status,
 * or 128 and its signal. A negated errno says that it could not be started. */
MUST_CHECK int command_run(const struct command *command);
