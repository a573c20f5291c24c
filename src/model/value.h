/* Values: JSON, with {"$cloche": TYPE, "value": ...} for what JSON lacks. */
#pragma once

#include "model/json.h"

enum value_fault {
    VALUE_SOUND,
    VALUE_EXCESSIVE, /* too deep, or too large */
    VALUE_MALFORMED,
};

/* Checks a value's depth, tags, keys and size, and appends it to `out` on one line.
 * A fault sets an invalid request that names `what`. */
MUST_CHECK enum value_fault value_copy(yyjson_val *value, const char *what, struct buffer *out, struct error *error);

/* Appends the bytes of a string or of tagged bytes. False for anything else. */
MUST_CHECK bool value_read_bytes(yyjson_val *value, struct buffer *out);

/* Writes a string if the bytes are UTF-8, and tagged bytes if not. */
void value_write_bytes(struct buffer *out, struct slice bytes);
void value_write_tagged_bytes(struct buffer *out, struct slice bytes);

/* Whether `name` is a relative path of plain names, which cannot lead out of a folder. */
bool value_is_file_name(struct slice name);
