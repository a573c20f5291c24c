/* One attempt: a fresh sandbox, watched from outside until it is gone. */
#pragma once

#include "broker/broker.h"
#include "supervisor/plan.h"
#include "supervisor/supervisor.h"

struct run {
    struct supervisor *supervisor;
    const struct run_options *options;
    struct plan *plan;
    struct envelope *envelope;
    struct broker broker;
};

/* Fills the envelope's outcome, which must be empty, and adds to its usage. */
void attempt_run(struct run *run);
