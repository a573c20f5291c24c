#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

/* Sets `path` to the program of that name on PATH. A relative entry is passed over: it may be a guest's folder. */
MUST_CHECK bool process_find(const char *name, struct buffer *path);

/* Starts `argv[0]` in `folder`, in a session of its own, with default signals. Its descriptors are the `count` in
 * `streams`, numbered from 0, where -1 is /dev/null. Returns an errno, or 0. */
MUST_CHECK int process_spawn(char *const argv[], char *const environment[], const char *folder, const int *streams,
                             int count, pid_t *pid);

/* The same for the program at `path`, which gets only a process group of its own. */
MUST_CHECK int process_spawn_in_session(const char *path, char *const argv[], char *const environment[],
                                        const char *folder, const int *streams, int count, pid_t *pid);

/* Has the kernel kill `owner`, a process or a negated process group, when the other end of the pipe closes. */
MUST_CHECK bool process_tie(int lifeline, pid_t owner);

/* Marks the supervisor's end of such a pipe. A child of fork() would keep it open, and so keep guests alive after the
 * supervisor's death, unless it calls process_drop_lifelines(), which is safe in a signal handler. */
void process_mark_lifeline(int end);
void process_drop_lifelines(void);
