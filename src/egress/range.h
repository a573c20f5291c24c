/* Ranges of bytes from a host that may know a secret. A range could end inside an echo, where neither part would be
 * seen for what it is. So a wider one is asked for, and that is scrubbed and then cut to what the guest wanted. */
#pragma once

#include "model/policy/policy.h"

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
    RANGE_NONE,      /* the response is no range of bytes */
    RANGE_CUT,       /* it holds the guest's range */
    RANGE_UNCHECKED, /* it is a part whose ends cannot be checked */
};

/* What of a response's body the guest is to get. With a length of 0, its range lies past the end. */
struct range_cut {
    uint64_t skipped;
    uint64_t length;
    uint64_t whole; /* the length that the body must have */
    bool is_inner;  /* the body does not start where its file does */
};

/* More than any echo of the policy's secrets takes. */
uint64_t range_margin(const struct policy *policy);

/* Takes each of the request's headers, and may change its value. False if it is to be left out. */
MUST_CHECK bool range_widen(struct range *range, const char *method, struct slice name, struct buffer *value);

/* For a cut, it corrects the headers. `length` is the body's, or UNKNOWN_LENGTH. */
MUST_CHECK enum range_verdict range_judge(const struct range *range, int status, uint64_t length,
                                          struct buffer *headers, struct range_cut *cut);
