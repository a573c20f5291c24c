/* The strings of bytes that give a policy's secrets away, and the matching of one against text that may be escaped. */
#pragma once

#include "model/policy.h"

struct needle {
    struct buffer bytes;
    struct slice placeholder;
};

struct needles {
    struct buffer list; /* of struct needle. It has failed if any of them has. */
    size_t shortest;
    size_t longest;
    bool is_ascii;
    bool starts[256]; /* the first byte of each */
};

#define SCOPED_NEEDLES __attribute__((cleanup(needles_free)))

void needles_make(struct needles *needles, const struct policy *policy);
void needles_free(struct needles *needles);

/* The length of the longest echo that `text` starts with, or 0. Any of its characters may be escaped, and
 * it may be wrapped over lines. */
size_t needles_match(const struct needles *needles, struct slice text, struct slice *placeholder);
