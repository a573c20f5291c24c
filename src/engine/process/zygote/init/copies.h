/* The copies of a live sandbox. They share one init, its namespaces and the guest's descriptors, so only one runs at
 * a time. The others are parked: their processes are stopped, and their scratch files are moved out of sight. */
#pragma once

#include "engine/process/zygote/init/meter.h"
#include "engine/process/zygote/init/space.h"

struct copy {
    uint64_t number;
    pid_t guest;             /* 0 once it has died */
    struct buffer processes; /* while parked: their ids */
    uint64_t used;           /* while parked: its part of the scratch space */
    uint64_t ram;            /* the limit of its last call */
    struct copy *next;
};

struct copies {
    struct space *space;
    struct meter *meter;
    struct copy *active; /* NULL after a drop */
    struct copy *parked;
    struct buffer others; /* the ids of all parked processes */
    size_t count;
};

MUST_CHECK bool copies_open(struct copies *copies, struct space *space, struct meter *meter);

/* Stop every process, and let the active copy's go on. */
void copies_stop(const struct copies *copies);
void copies_continue(const struct copies *copies);

/* These set errno on failure. Each is for while every process is stopped. */
MUST_CHECK bool copies_activate(struct copies *copies, uint64_t number);

/* Parks `process`, which the active copy has forked, with a copy of that one's files. */
MUST_CHECK bool copies_adopt(struct copies *copies, uint64_t number, pid_t process);

/* Ends a fork that was not adopted, and would take the active copy's calls. 0 is for none. */
void copies_discard(struct copies *copies, pid_t process);

/* Ends the active copy's processes. True once none is left. */
MUST_CHECK bool copies_kill(struct copies *copies);

/* Then removes its files, and forgets it. */
MUST_CHECK bool copies_drop(struct copies *copies);

void copies_note_death(struct copies *copies, pid_t process);
