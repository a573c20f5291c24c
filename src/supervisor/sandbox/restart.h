#pragma once

#include "supervisor/sandbox/sandbox.h"

/* As sandbox_restart(), but it leaves alone an interpreter that is there when its turn comes. True if it made one. */
bool sandbox_restart_if_lost(struct sandbox *sandbox, const struct run_options *options, struct envelope *envelope);
