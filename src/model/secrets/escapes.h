/* Reads one character of text that may be escaped: with a backslash (JSON, and the string literals of most languages),
 * a percent sign or an HTML entity, up to three deep, as in "\u0026amp;" or "%252F". The work for one is bounded. */
#pragma once

#include "base/slice.h"

#define MAX_READINGS 10

struct reading {
    size_t length; /* of the text that it takes */
    uint32_t value;
    bool is_byte; /* else a code point */
};

static inline bool escape_starts_with(uint32_t value)
{
    return value == '\\' || value == '%' || value == '&';
}

/* Every way to read the start of `text`, which is not empty, and their number. The first is its first byte as it is. */
size_t escape_read_all(struct slice text, struct reading *readings);

/* The way that undoes the most escapes. */
struct reading escape_read(struct slice text);
