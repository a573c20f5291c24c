/* A batch's output file. Answers are written whole and in order, so the file itself says where to go on. */
#pragma once

#include "cli/lines.h"

/* Opens and locks the file, or returns -1. Answers that it holds are never overwritten: with `resuming` their
 * requests are skipped in `input` and counted in `*answered`; without, it is an error. */
MUST_CHECK int resume_open(const char *path, bool resuming, struct lines *input, uint64_t *answered,
                           struct error *error);
