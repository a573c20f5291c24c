#pragma once

#include "supervisor/job.h"

/* Sets the run's engine, and the plan's recipe but for its packages. The plan has its source and its grants. */
MUST_CHECK bool choice_make(struct run *run, struct error *error);
