/* A plan's Rust: its sources gathered, and its module found in the supervisor's cache or compiled. */
#pragma once

#include "supervisor/job.h"

/* Sets `toolchain` to the folder for this build of Cloche, which need not exist. */
MUST_CHECK bool rust_locate(struct buffer *toolchain, struct error *error);
bool rust_is_installed(void);

/* Refuses what Rust cannot have, and puts the toolchain in the recipe. It fails if there is none. */
MUST_CHECK bool rust_plan_check(struct plan *plan, struct error *error);

MUST_CHECK bool rust_plan_compile(struct run *run, struct wait wait, struct error *error);

/* Adds the compiler's own words to a failure. */
void rust_plan_describe(const struct plan *plan, struct failure *failure);
