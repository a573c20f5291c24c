/* Which helper scans a run's source. The supervisor itself only looks for literal words, to see if one is needed. */
#pragma once

#include "supervisor/job.h"

bool scanning_sees_any(struct slice text, const char *const *words, size_t count);

/* Completes `scan` with its helper and its time, and runs it. `language` may be a guess, or unknown. */
MUST_CHECK bool scanning_run(struct run *run, enum language language, struct scan *scan, struct findings *findings,
                             struct error *error);

/* Its context is a struct run whose request has been read. */
source_outliner scanning_outline;
