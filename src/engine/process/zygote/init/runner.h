/* The init's ends of an interpreter's descriptors. The copies that are forked from one interpreter share them. */
#pragma once

#include <sys/types.h>

#include "engine/process/zygote/fork_server.h"
#include "wire/channel.h"

struct runner {
    struct channel channel; /* only its socket and its `out` */
    int own_end;            /* the guest's end of that, to take back what it has not read */
    int input;
    int output[2];
    int line; /* its words */
    bool has_closed_channel;
    pid_t first; /* the process that the template made */
    size_t users;
};

#define RUNNER_NONE ((struct runner){{.socket = -1}, -1, -1, {-1, -1}, -1})

/* With one user. The other ends go into the request. NULL with errno. */
MUST_CHECK struct runner *runner_open(struct fork_request *request);
void runner_release(struct runner *runner);

/* Its standard input, which cannot be changed after that. Sets errno on failure. */
MUST_CHECK bool runner_give_input(const struct runner *runner, struct slice bytes);

/* Ours never blocks; the guest's does. */
MUST_CHECK bool runner_make_pipe(int *ours, int *theirs);
