/* One program of the toolchain, run to its end: a single process that can start no other, with no environment. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define LARGE_DATA_HINT "build large data at run time, and not in constants or macros"

struct stage {
    struct buffer words; /* fields */
    const char *product; /* the file that takes its stdout, if that is not to be with the rest */
    struct buffer said;  /* the start of its output */
    bool has_succeeded;  /* and not, by its own word, failed */
};

#define SCOPED_STAGE __attribute__((cleanup(stage_free)))

/* `cpu` bounds all the stages of this process together. False if it could not start, was stopped, or crashed. If the
 * supervisor hangs up meanwhile, it is killed. */
MUST_CHECK bool stage_run(struct stage *stage, uint64_t cpu, struct error *error);
void stage_free(struct stage *stage);
