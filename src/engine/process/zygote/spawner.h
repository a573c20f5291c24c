/* The spawner starts a live sandbox's commands. It is a guest like any other, forked from a small template when the
 * first command comes, so each command has a guest's confinement without the cost of applying it again. Its children
 * become the init's. The code can kill or stop it, so the init neither trusts it nor waits for it: see
 * init/spawning.h. */
#pragma once

#include <sys/resource.h>

#include "wire/process.h"

/* A command and all its descendants carry a tag: their hard limit of this resource, which the kernel no longer uses.
 * Unlike a session or a parent, it stays with a process that becomes a daemon. No guest can set it, so the init gives
 * it to the spawner before each order, and the command inherits it. */
#define TAG_RESOURCE RLIMIT_LOCKS

/* FRAME_ORDER has whether the streams are a terminal, and these descriptors. FRAME_DISCARD has a pipe that
 * is to be read to its end. */
enum spawner_fd {
    SPAWNER_COMMAND, /* a file of three fields: the folder, the arguments and the environment */
    SPAWNER_STDIN,
    SPAWNER_STDOUT,
    SPAWNER_STDERR,
    SPAWNER_FD_COUNT,
};

enum spawner_word {
    SPAWNER_READY,
    SPAWNER_FORKED, /* from the child itself, before it can run the command */
    SPAWNER_DONE,
};

/* The kernel says which process each is from. */
struct spawner_answer {
    enum spawner_word word;
    enum spawn_step step;
    int failure; /* an errno, or 0 */
};

/* For a guest that fork_server_run() has just made. Its orders come on RUNNER_CHANNEL_FD. */
_Noreturn void spawner_serve(void);
