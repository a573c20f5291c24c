#pragma once

#include "supervisor/job.h"

/* Sets the run's engine, and the plan's recipe but for its packages. The plan has its source and its grants. */
MUST_CHECK bool choice_make(struct run *run, struct error *error);

/* Whether this machine's process engine could take the run, for that gap. From any thread. */
bool choice_can_move(const struct run *run, const struct gap *gap);

/* Changes the run's engine, and its Python. */
MUST_CHECK bool choice_move(struct run *run, enum engine_name name, const struct gap *gap, struct error *error);
