/* Runs the user's own WASI module. */
#pragma once

#include "engine/wasm/worker/instance.h"

/* Calls `_start` or, if `entry` is not empty, that export with the run's arguments as numbers. What it returns
 * is sent as a runner would send it. */
MUST_CHECK bool module_entry_call(struct instance *instance, struct slice entry);
