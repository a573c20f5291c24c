/* SHA-256 digests and random ids, as lower-case hex. */
#pragma once

#include "base/slice.h"

struct digest {
    char hex[65];
};

struct digest digest_of(struct slice bytes);

/* Fills `hex` with `size` - 1 random digits, 64 at most, and a NUL. */
void random_hex(char *hex, size_t size);

/* False unless `hex` is exactly `size` bytes' worth. */
MUST_CHECK bool hex_decode(struct slice hex, uint8_t *bytes, size_t size);
