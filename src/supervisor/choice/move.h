/* Moving an `auto` run from the wasm engine to the process engine, when its code meets a gap.
 *
 * The wasm sandboxes are destroyed, and the code starts again from the top with what is left of its limits. So a run
 * can move only while nothing has left its sandbox but output, which streaming.h keeps from being shown twice. */
#pragma once

#include <stdatomic.h>

#include "model/engines.h"
#include "supervisor/choice/gap.h"

struct job;
struct run;

enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_ENGINE, /* the request names one, or the code is of a kind that never moves */
    OBSTACLE_POLICY,
    OBSTACLE_PLAN,
    OBSTACLE_LIVE,
    OBSTACLE_COMPUTE,
    OBSTACLE_SEED,
    OBSTACLE_RECORD,
    OBSTACLE_UNAVAILABLE,
    OBSTACLE_CALL,
    OBSTACLE_WRITE,
    OBSTACLE_OUTPUT,
};

/* For one attempt of the top level, with all its tasks. */
struct move {
    _Atomic(enum obstacle) obstacle;
    atomic_bool is_due; /* every sandbox of the run is to end at once */
    struct gap gap;     /* set by whoever made it due, and read once they have all ended */
};

/* Before each attempt of the top level. */
void move_reset(struct run *run);

/* From any thread. The first obstacle stays. */
void move_forbid(struct run *run, enum obstacle obstacle);

/* From any thread. True if the move is now due. */
bool move_ask(struct job *job, const struct gap *gap);

/* False once the move is due. */
MUST_CHECK bool move_check(struct run *run, struct error *error);

/* Gives the run's plan, and its record, to the process engine for the gap that made the move due, or back to wasm. */
MUST_CHECK bool move_to(struct run *run, enum engine_name name, struct error *error);

/* What to tell the caller about a gap for which the run did not move. */
const char *move_hint(const struct run *run);
