/* Sizes, durations and counts, as people write them. Parsing does not depend on the locale. */
#pragma once

#include "base/slice.h"

/* "512MB", "1.5 GB", "64MiB", "64m", or bytes. Every unit is a power of 1024. */
MUST_CHECK bool units_parse_size(struct slice text, uint64_t *bytes);

/* "500ms", "1.5 s", "5m", "1h", "30d". A bare number is refused. */
MUST_CHECK bool units_parse_duration(struct slice text, uint64_t *nanoseconds);

/* A whole number that is not negative: "64", "1e8". */
MUST_CHECK bool units_parse_count(struct slice text, uint64_t *count);

struct units_text {
    char text[32];
};

struct units_text units_show_size(uint64_t bytes);
struct units_text units_show_duration(uint64_t nanoseconds);
