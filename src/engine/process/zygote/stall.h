/* Telling a template that is slow to start from one that hangs. Importing keeps touching new memory, so a page fault
 * is progress, and time spent asleep or spinning since the last is a stall. Waiting for a processor or a disk is not.
 */
#pragma once

#include <sys/types.h>

#include "base/scope.h"

/* Waits until `socket` is readable, and meanwhile tells the supervisor by FRAME_USAGE how long the process has stalled.
 * False if the supervisor gives up first. */
MUST_CHECK bool stall_watch(pid_t process, int socket);
