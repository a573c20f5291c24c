/* Waiting on a descriptor, bounded by a deadline and by the caller giving up. */
#pragma once

#include "base/clock.h"
#include "base/scope.h"

struct wait {
    uint64_t deadline; /* on clock_now(), or NEVER */
    int cancel;        /* a descriptor that becomes readable when the caller gives up, or -1 */
    int wake;          /* the same, for something else to attend to; 0 for none */
};

#define WAIT_FOREVER ((struct wait){NEVER, -1})

enum wait_result {
    WAIT_READY,
    WAIT_DEADLINE,
    WAIT_CANCELLED,
    WAIT_WOKEN,
    WAIT_FAILED,
};

/* Waits for poll() `events` on `fd`. Cancellation wins over waking, that over readiness, and that
 * over the deadline. */
MUST_CHECK enum wait_result wait_for(int fd, short events, struct wait wait);

bool wait_is_cancelled(int cancel);
