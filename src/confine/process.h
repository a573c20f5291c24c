#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/scope.h"

/* Starts `argv[0]` in `folder`, in a session of its own, with default signals. Its descriptors are the `count` in
 * `streams`, numbered from 0, where -1 is /dev/null. Returns an errno, or 0. */
MUST_CHECK int process_spawn(char *const argv[], char *const environment[], const char *folder, const int *streams,
                             int count, pid_t *pid);

/* Has the kernel kill `owner`, a process or a negated process group, when the other end of the pipe closes. */
MUST_CHECK bool process_tie(int lifeline, pid_t owner);
