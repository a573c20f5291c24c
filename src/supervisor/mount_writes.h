/* A limit can stop code in the middle of a file that the host keeps, so its error has to say that. */
#pragma once

#include "broker/mount_usage.h"
#include "supervisor/job.h"

/* If a limit has ended the job's attempt, adds to the error what became of the writable mounts. `since` is when the
 * attempt began, by the clock that stamps files. */
void mount_writes_explain(const struct job *job, struct mount_usage *usage, struct timespec since);
