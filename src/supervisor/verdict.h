/* How an attempt ended. What the init saw from outside wins over what the runner claimed. */
#pragma once

#include "supervisor/claims.h"
#include "supervisor/job.h"

void verdict_on_report(const struct job *job, const struct report *report, const struct claims *claims,
                       struct outcome *outcome);

/* Sets the error for the limit that `ending` stands for, and returns false. */
bool verdict_on_limit(const struct job *job, enum ending ending, struct error *error);
