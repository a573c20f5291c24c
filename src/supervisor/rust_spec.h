/* A plan's Rust: its sources gathered, and its module found in the supervisor's cache or compiled. */
#pragma once

#include "supervisor/job.h"

/* Sets `toolchain` to the folder for this build of Cloche, which need not exist. */
MUST_CHECK bool rust_locate(struct buffer *toolchain, struct error *error);
bool rust_is_installed(void);

/* Refuses what Rust cannot have, and puts the toolchain in the recipe. It fails if there is none. */
MUST_CHECK bool rust_spec_check(struct spec *spec, struct error *error);

MUST_CHECK bool rust_spec_compile(struct run *run, struct wait wait, struct error *error);

/* Adds the compiler's own words to a failure. */
void rust_spec_describe(const struct spec *spec, struct failure *failure);
