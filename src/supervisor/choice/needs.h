#pragma once

#include "supervisor/job.h"

/* Finds what the run's source imports, unless that could change neither its engine nor its template. */
MUST_CHECK bool needs_find(struct run *run, struct needs *needs, struct error *error);
