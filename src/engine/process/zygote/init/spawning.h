/* The init's side of the spawner: see ../spawner.h. It has one order at a time, and is replaced if it dies or stalls.
 */
#pragma once

#include "engine/process/zygote/init/streams.h"
#include "engine/process/zygote/spawner.h"

/* One command's start. Set the first three members, and zero the rest. */
struct spawning {
    struct watcher watcher; /* its stream, and no descriptor */
    bool has_terminal;
    int fds[SPAWNER_FD_COUNT]; /* which it closes */

    uint64_t tag;
    pid_t child; /* 0 until there is one */
    bool is_done;
    enum spawn_step step;
    int failure; /* an errno, or 0 */

    bool is_sent;
    unsigned attempts;
    uint64_t given_up_at;
};

/* It starts zeroed. Its process is the meter's `helper`. */
struct spawner {
    bool is_open;
    bool is_ready;
    int socket;
    uint64_t tags_given;
    pid_t watched[4]; /* the latest spawners, whose commands may outlive them */
    size_t watched_count;
    struct spawning *current;
};

/* Does what can be done without waiting. Returns when to call it again at the latest, unless it is done. */
uint64_t spawning_advance(struct init *init, struct spawning *spawning);

/* A child that it has not yet told of will not run the command. */
void spawning_close(struct init *init, struct spawning *spawning);

/* Has the spawner read a pipe to its end, if it can. */
void spawner_discard(struct init *init, int pipe);
