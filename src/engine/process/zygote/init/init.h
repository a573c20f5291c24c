/* An init makes one sandbox ready, keeps its limits, and carries bytes between its guest and the supervisor. It never
 * reads what they say. init.c has the first and the last of that, relay.c what comes between, and pause.c a live
 * sandbox's rest. */
#pragma once

#include "engine/process/zygote/init/copies.h"
#include "engine/process/zygote/init/growth.h"
#include "engine/process/zygote/init/meter.h"
#include "engine/process/zygote/init/space.h"
#include "engine/process/zygote/init/streams.h"
#include "engine/process/zygote/init/working_files.h"
#include "wire/channel.h"
#include "wire/init.h"

struct init {
    struct channel link;
    struct channel runner; /* only its socket and its `out` */
    int runner_end;        /* the guest's own, to take back what it has not read */
    int input;
    int output[2];
    int line;   /* the runner's words */
    int deaths; /* readable when a process has ended */
    int guest;  /* a pidfd, where there is no pid namespace to end it with */

    struct space space;
    struct meter meter;
    struct growth growth;
    struct copies copies;
    struct streams streams;
    pid_t newborn;  /* forked by the last call, to become a copy */
    uint64_t bound; /* that the cgroup has */

    struct launch limits; /* only its numbers */
    bool is_rerunning;
    enum ending interruption; /* why a live sandbox is being asked to end its call */
    struct working_files files;
    uint64_t deadline;
    uint64_t next_sample; /* of memory and disk, which short calls and pauses must not slip between */
    struct report report;
    struct error error; /* the report's detail */
};

/* Returns when the report has an ending. */
void relay_run(struct init *init);

/* Samples now. Returns the limit that the guest is over, or ENDING_NONE. */
enum ending relay_sample(struct init *init);

/* Carries what a guest that has been killed left unread. */
void relay_drain(struct init *init);

/* Sets the ending, unless there is one, from `init->error`. */
void relay_fail(struct init *init);

/* Takes one of the runner's words, and has the kernel say which process it is from. Returns as recv() does. */
ssize_t relay_hear(const struct init *init, char *word, pid_t *sender);

/* Counts what is added to mounts from now on. */
void init_watch_mounts(struct init *init);

/* Once the guest is stopped: forgets what it was being sent. */
void pause_begin(struct init *init);

/* Does control requests until the next call. False if the sandbox is to end. */
MUST_CHECK bool pause_await_call(struct init *init, struct launch *launch);
