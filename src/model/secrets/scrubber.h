/* Scrubs bytes that come in pieces, which may cut an echo anywhere. It keeps the latest bytes back until more come or
 * it is flushed, and remembers what it has let out, so that the rest of an echo that a flush has cut is still replaced.
 * What it keeps back never depends on a secret's text, or a client could test guesses by it. */
#pragma once

#include "model/policy/policy.h"

/* Set the first member, and zero the rest. */
struct scrubber {
    const struct policy *policy;
    struct buffer text;
    size_t sent;
};

/* Each appends what may be let out. Without memory nothing is, and `out` has failed. */
void scrubber_add(struct scrubber *scrubber, struct slice bytes, struct buffer *out);
void scrubber_flush(struct scrubber *scrubber, struct buffer *out);

static inline struct slice scrubber_held(const struct scrubber *scrubber)
{
    return slice_after(buffer_slice(&scrubber->text), scrubber->sent);
}

void scrubber_free(struct scrubber *scrubber);
