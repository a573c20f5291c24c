/* Moving an `auto` run from the wasm engine to the process engine, when its code meets a gap or is hot, which is to
 * say that it has computed for long. It moves back if the other engine cannot start it, or if a hot run fails there in
 * a way that it might not have on wasm.
 *
 * The sandboxes are destroyed, and the code starts again from the top with what is left of its limits. So a run can
 * move only while nothing has left its sandbox but output, which streaming.h keeps from being shown twice. */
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

struct move {
    /* For one attempt of the top level, with all its tasks. */
    _Atomic(enum obstacle) obstacle;
    atomic_bool is_due; /* every sandbox of the run is to end at once */
    struct gap gap;     /* set by whoever made it due, and read once they have all ended */

    /* For the whole run. */
    bool is_away;      /* it is on the process engine by a move */
    bool is_for_speed; /* and that move was for no gap */
    bool has_been_hot; /* which is considered only once */
    bool is_barred;    /* the process engine could not start it */
    atomic_bool may_have_tasks;
    bool restarts_tests; /* a move is left due, for scoring to make, which then begins again with the first test */
};

/* Before each attempt of the top level. */
void move_reset(struct run *run);

/* From any thread. The first obstacle stays. */
void move_forbid(struct run *run, enum obstacle obstacle);

/* From any thread. True if the move is now due. */
bool move_ask(struct job *job, const struct gap *gap);

/* Notes source that the run is given. Tasks behave otherwise on the process engine, so they keep it from being hot. */
void move_note_source(struct run *run, struct slice text);

/* The launch's `hot_fuel`. */
uint64_t move_hot_fuel(const struct job *job);

/* The job has burnt that much. */
void move_ask_for_speed(struct job *job);

/* After each attempt of the top level: makes a move back due, if its outcome calls for one. */
void move_review(struct job *job);

/* False once the move is due. */
MUST_CHECK bool move_check(struct run *run, struct error *error);

/* Makes the move that is due: gives the run's plan, and its record, to the other engine. */
MUST_CHECK bool move_make(struct run *run, struct error *error);

/* Sets the envelope's engine, and why the run has moved. */
void move_describe(const struct run *run, struct envelope *envelope);

/* What to tell the caller about a gap for which the run did not move. */
const char *move_hint(const struct run *run);
