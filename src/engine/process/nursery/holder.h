/* A holder makes one sandbox ready, keeps its limits, and carries bytes between its guest and the supervisor. It never
 * reads what they say. holder.c has the first and the last of that, and relay.c what comes between. */
#pragma once

#include "engine/process/nursery/growth.h"
#include "engine/process/nursery/meter.h"
#include "engine/process/nursery/space.h"
#include "wire/channel.h"
#include "wire/holder.h"

struct holder {
    struct channel link;
    struct channel runner; /* only its socket and its `out` */
    int input;
    int output[2];
    int line;   /* the runner's words */
    int deaths; /* readable when a process has ended */
    int guest;  /* a pidfd, where there is no pid namespace to end it with */

    struct space space;
    struct meter meter;
    struct growth growth;

    struct launch limits; /* only its numbers */
    bool is_rerunning;
    uint64_t deadline;
    struct report report;
    struct error error; /* the report's detail */
};

/* Returns when the report has an ending. */
void relay_run(struct holder *holder);

/* Carries what a guest that has been killed left unread. */
void relay_drain(struct holder *holder);

/* Sets the ending, unless there is one, from `holder->error`. */
void relay_fail(struct holder *holder);
