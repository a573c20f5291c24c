/* One attempt: a fresh sandbox, watched from outside until it is gone. */
#pragma once

#include "supervisor/job.h"

/* Fills the outcome of the job's envelope and adds to its usage. `*begun` is when the sandbox was started, on
 * run_now(), or 0. If the top level hands over to a task, `delegation` gets the payload of its FRAME_DELEGATED. */
void attempt_run(struct job *job, struct buffer *delegation, uint64_t *begun);
