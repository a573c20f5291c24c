/* Waiting on a descriptor, bounded by a deadline and by the caller giving up. */
#pragma once

#include "base/clock.h"
#include "base/scope.h"

struct wait {
    uint64_t deadline; /* on clock_now(), or NEVER */
    int cancel;        /* a descriptor that becomes readable when the caller gives up, or -1 */
};

#define WAIT_FOREVER ((struct wait){NEVER, -1})

enum wait_result {
    WAIT_READY,
    WAIT_DEADLINE,
    WAIT_CANCELLED,
    WAIT_FAILED,
};

/* Waits for poll() `events` on `fd`. Cancellation wins over readiness, and readiness over the deadline. */
MUST_CHECK enum wait_result wait_for(int fd, short events, struct wait wait);

bool wait_is_cancelled(int cancel);
