/* The one growable byte buffer. A zeroed struct is an empty buffer.
 *
 * Running out of memory sets `failed` and makes later appends do nothing, so a series of appends needs one
 * check, at its end. Once anything has been appended, the contents are followed by a NUL. */
#pragma once

#include "base/slice.h"

struct buffer {
    char *data;
    size_t length;
    size_t capacity;
    bool failed;
};

#define SCOPED_BUFFER __attribute__((cleanup(buffer_free)))

void buffer_free(struct buffer *buffer);

/* Zeroes it first, for what has held a secret. */
void buffer_wipe(struct buffer *buffer);

/* Empties the buffer, and gives back its memory if that is much. */
void buffer_clear(struct buffer *buffer);

/* Returns room for `count` more bytes, or NULL. buffer_commit() then says how many were written. */
MUST_CHECK char *buffer_reserve(struct buffer *buffer, size_t count);
void buffer_commit(struct buffer *buffer, size_t count);

void buffer_append(struct buffer *buffer, struct slice bytes);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_append_byte(struct buffer *buffer, char byte);
void buffer_append_number(struct buffer *buffer, uint64_t number);
PRINTF_LIKE(2, 3) void buffer_format(struct buffer *buffer, const char *format, ...);

void buffer_drop_front(struct buffer *buffer, size_t count);
void buffer_truncate(struct buffer *buffer, size_t length);

static inline struct slice buffer_slice(const struct buffer *buffer)
{
    return (struct slice){buffer->data, buffer->length};
}

static inline const char *buffer_text(const struct buffer *buffer)
{
    return buffer->length ? buffer->data : "";
}
