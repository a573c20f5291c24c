/* JSON in and out. Numbers are kept as the text that was given, so none is ever rounded. */
#pragma once

#include <yyjson.h>

#include "base/buffer.h"
#include "base/error.h"

#define SCOPED_JSON __attribute__((cleanup(json_free)))

static inline void json_free(yyjson_doc **document)
{
    yyjson_doc_free(*document);
    *document = NULL;
}

/* NULL, with an invalid request that says where `what` went wrong. */
MUST_CHECK yyjson_doc *json_parse(struct slice text, const char *what, struct error *error);

/* The text of a string; nothing for any other value. */
static inline struct slice json_text(yyjson_val *value)
{
    return yyjson_is_str(value) ? (struct slice){yyjson_get_str(value), yyjson_get_len(value)} : (struct slice){"", 0};
}

/* The text of a string, or the digits of a number. */
static inline struct slice json_word(yyjson_val *value)
{
    return yyjson_is_raw(value) ? (struct slice){yyjson_get_raw(value), yyjson_get_len(value)} : json_text(value);
}

static inline struct slice json_member(yyjson_val *object, const char *key)
{
    return json_text(yyjson_obj_get(object, key));
}

/* Whether `array` is one, and has this string. */
bool json_has_text(yyjson_val *array, struct slice text);

/* The member `key`, which is ASCII, unless another could be taken for it. Readers differ on which of two equal keys
 * counts, and some ignore case or stop at a NUL. */
yyjson_val *json_sole_member(yyjson_val *object, const char *key);

/* Finds a key that `object` has twice. `*key` has no data if there is none. False if memory ran out. */
MUST_CHECK bool json_find_duplicate(yyjson_val *object, struct slice *key);

/* Writes any bytes as a string, with U+FFFD for those that are not UTF-8. */
void json_write_string(struct buffer *out, struct slice text);
size_t json_string_size(struct slice text); /* about what that writes */
void json_write_string_or_null(struct buffer *out, struct slice text);

/* Writes nanoseconds as milliseconds, with three decimals. */
void json_write_milliseconds(struct buffer *out, uint64_t nanoseconds);

/* Writes on one line. NULL is written as null. */
void json_write_value(struct buffer *out, yyjson_val *value);

/* Writes a member of the object that `out` ends in: a string, or null if it is empty. */
void json_put_text(struct buffer *out, const char *key, struct slice text);

/* Starts an item of the array or object that `out` ends in: a comma if one is due, then `key` unless it is NULL. */
void json_next(struct buffer *out, const char *key);
