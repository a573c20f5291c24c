/* A run that has `tests`: the same job once for each, in a fresh sandbox that is given only that test's stdin and args.
 * What the tests expect stays in this process, which does the comparing. */
#pragma once

#include "supervisor/job.h"

/* Fills the run's envelope. Its outcome is that of the first test that failed, or else of the last. */
void scoring_run(struct run *run, struct envelope *envelope);

/* Gives each test from `first` on the verdict `not_run`. */
void scoring_skip(const struct request *request, size_t first, struct envelope *envelope);
