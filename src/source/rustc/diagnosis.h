/* What is said of source that was not compiled. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct diagnosis {
    struct error error;
    uint64_t line;
    char exception[16];
    struct buffer report;
};

/* Each reads rustc's lines of JSON, and replaces the diagnosis. The second is for source that compiles only with the
 * whole of std. */
void diagnose_errors(struct diagnosis *diagnosis, struct slice said);
void diagnose_impurity(struct diagnosis *diagnosis, struct slice said);

void diagnose_link(struct diagnosis *diagnosis, struct slice said);

void diagnosis_write(struct buffer *out, const struct diagnosis *diagnosis);
