/* One of Cloche's own Python scripts that fetch and build an optional part. They read nothing of a guest's. */
#pragma once

#include "base/error.h"

/* Calls main() of `module`, which is beneath `libexec`. `name` is for messages. Its steps go to the descriptor
 * `progress`, which may be -1. On stdout it says only "done", or why not and on a second line how to mend that. */
MUST_CHECK bool script_run(const char *libexec, const char *module, const char *name, const char *const words[3],
                           int progress, int cancel, struct error *error);
