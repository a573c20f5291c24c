/* A plan's code: in a form that a person can read, and with the modules that it imports. */
#pragma once

#include "supervisor/job.h"

/* Appends the source as it will run, which is UTF-8 unless it is a wasm module. */
MUST_CHECK bool plan_source_decode(const struct run *run, struct buffer *text, struct error *error);

/* Refuses the Python in an object of names and contents if it declares an encoding that could hide what it does. */
MUST_CHECK bool plan_source_check(struct slice files, struct error *error);

/* Appends an object of the paths and contents of the modules beside the request's `file`. It takes the plan's grants
 * away, so the plan cannot be run afterwards. */
MUST_CHECK bool plan_source_gather(struct run *run, struct buffer *imports, struct error *error);
