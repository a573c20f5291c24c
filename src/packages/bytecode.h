/* Bytecode for the wasm guest. The host need have no Python of that version, so the guest compiles it. */
#pragma once

#include "packages/packages.h"
#include "packages/site.h"

/* Adds bytecode beside the surveyed sources, which are compiled but never run. A source that does not compile is
 * left for its import to report. */
MUST_CHECK bool bytecode_add(const struct site *site, const struct package_target *target, struct wait wait,
                             struct error *error);
