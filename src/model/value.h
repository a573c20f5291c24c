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

/* No limit of the run's holds the program that is given a guest's value, and an SDK is slow to read long integers and
 * tables. Sets a `result_limit` if a value that value_copy() has passed would take longer than the run has left. */
MUST_CHECK bool value_check_reading_time(yyjson_val *value, const char *what, uint64_t time_left, struct error *error);

/* A value whose text is no longer always passes that. */
#define VALUE_QUICK_SIZE KILOBYTE

/* Writes a value that value_copy() has passed, with each tagged one replaced by its "value". */
void value_write_untagged(struct buffer *out, yyjson_val *value);

/* Appends the bytes of a string or of tagged bytes. False for anything else. */
MUST_CHECK bool value_read_bytes(yyjson_val *value, struct buffer *out);

/* Writes a string if the bytes are UTF-8, and tagged bytes if not. */
void value_write_bytes(struct buffer *out, struct slice bytes);
void value_write_tagged_bytes(struct buffer *out, struct slice bytes);

/* Writes a number that reads back as a float, or a tagged one if it is not finite. */
void value_write_float(struct buffer *out, double number);

/* Whether `name` is a relative path of plain names, which cannot lead out of a folder. */
bool value_is_file_name(struct slice name);
