/* The strings of bytes that give a policy's secrets away, and the matching of one against text that may be escaped. */
#pragma once

#include "model/policy/policy.h"

struct needle {
    struct buffer bytes;
    struct slice placeholder;
};

struct needles {
    struct buffer list; /* of struct needle. It has failed if any of them has. */
    size_t shortest;
    size_t longest;
    bool is_ascii;
    struct buffer masks; /* rows with a bit for each byte of each needle, and one for its end */
    size_t words;        /* in a row */
};

#define SCOPED_NEEDLES __attribute__((cleanup(needles_free)))

void needles_make(struct needles *needles, const struct policy *policy);
void needles_free(struct needles *needles);

/* Appends the offset of each place where a whole needle starts, as a size_t, the last first. It does the same work
 * however much of a needle the text holds, so that a guest cannot time its guesses. */
void needles_find_starts(const struct needles *needles, struct slice text, struct buffer *starts);

/* Only for such a place. The length of the longest echo that `text` starts with, or 0. Any of its characters may be
 * escaped, and it may be wrapped over lines. */
size_t needles_match(const struct needles *needles, struct slice text, struct slice *placeholder);
