/* Ranges of bytes from a host that may know a secret. A range could end inside an echo, where neither part would be
 * seen for what it is. So a wider one is asked for, and that is scrubbed and then cut to what the guest wanted. */
#pragma once

#include "base/buffer.h"

struct exchange;

struct range {
    uint64_t margin;  /* more than any echo takes; 0 if this hop's host knows no secret */
    bool is_left_out; /* the host's part could not be checked, so the whole is asked for */
    bool was_sent;    /* in any unit */
    bool is_widened;
    bool is_suffix; /* the last `last` bytes */
    uint64_t first;
    uint64_t last;
};

enum range_verdict {
    RANGE_NONE,      /* the response is no range of bytes, and is still to be scrubbed */
    RANGE_CUT,       /* it is now the guest's range, scrubbed */
    RANGE_UNCHECKED, /* it is a part whose ends cannot be checked */
};

/* For each hop, once it has its target. */
void range_begin(struct exchange *exchange);

/* Takes each of the request's headers, and may change its value. False if it is to be left out. */
MUST_CHECK bool range_widen(struct exchange *exchange, struct slice name, struct buffer *value);

MUST_CHECK enum range_verdict range_cut(struct exchange *exchange);
