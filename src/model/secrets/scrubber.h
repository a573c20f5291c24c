/* Scrubs bytes that come in pieces, which may cut an echo anywhere. It keeps the latest bytes back until more come or
 * it is flushed, and remembers what it has let out, so that the rest of an echo that a flush has cut is still replaced.
 * What it keeps back never depends on a secret's text, or a client could test guesses by it. */
#pragma once

#include "model/policy/policy.h"

/* Set the first members, and zero the rest. */
struct scrubber {
    const struct policy *policy;
    bool is_in_place;    /* as scrub_in_place(), so that the length stays */
    size_t least_window; /* to keep back, or 0 */
    struct buffer text;
    size_t sent;
};

/* Each appends what may be let out. Without memory nothing is, and `out` has failed. */
void scrubber_add(struct scrubber *scrubber, struct slice bytes, struct buffer *out);
void scrubber_flush(struct scrubber *scrubber, struct buffer *out);

/* For a sender that has paused: lets out all but the end that has the shape of an unfinished echo. That is the last
 * word, and the lines before it that look like a wrapped block. */
void scrubber_pause(struct scrubber *scrubber, struct buffer *out);

static inline struct slice scrubber_held(const struct scrubber *scrubber)
{
    return slice_after(buffer_slice(&scrubber->text), scrubber->sent);
}

void scrubber_free(struct scrubber *scrubber);
