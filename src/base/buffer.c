#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    FIRST_CAPACITY = 256,
    KEPT_CAPACITY = 256 * 1024,
};

void buffer_wipe(struct buffer *buffer)
{
    if (buffer->data)
        explicit_bzero(buffer->data, buffer->length);
    buffer_free(buffer);
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

void buffer_clear(struct buffer *buffer)
{
    if (buffer->capacity > KEPT_CAPACITY)
        buffer_free(buffer);
    buffer_truncate(buffer, 0);
    buffer->failed = false;
}

char *buffer_reserve(struct buffer *buffer, size_t count)
{
    if (buffer->failed || count > SIZE_MAX / 4 - buffer->length) {
        buffer->failed = true;
        return NULL;
    }
    size_t needed = buffer->length + count + 1;
    if (!buffer->data || needed > buffer->capacity) {
        size_t capacity = larger(larger(needed, FIRST_CAPACITY), buffer->capacity + buffer->capacity / 2);
        char *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->length;
}

void buffer_commit(struct buffer *buffer, size_t count)
{
    buffer->length += count;
    buffer->data[buffer->length] = '\0';
}

void buffer_append(struct buffer *buffer, struct slice bytes)
{
    char *room = bytes.length ? buffer_reserve(buffer, bytes.length) : NULL;
    if (room) {
        memcpy(room, bytes.data, bytes.length);
        buffer_commit(buffer, bytes.length);
    }
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, slice_of(text));
}

void buffer_append_byte(struct buffer *buffer, char byte)
{
    buffer_append(buffer, (struct slice){&byte, 1});
}

void buffer_append_number(struct buffer *buffer, uint64_t number)
{
    char digits[20];
    size_t start = sizeof digits;
    do {
        digits[--start] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    buffer_append(buffer, (struct slice){digits + start, sizeof digits - start});
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    buffer_append(buffer, (struct slice){text, (size_t)length});
    free(text);
}

void buffer_drop_front(struct buffer *buffer, size_t count)
{
    if (count == 0)
        return;
    memmove(buffer->data, buffer->data + count, buffer->length - count);
    buffer_truncate(buffer, buffer->length - count);
}

void buffer_truncate(struct buffer *buffer, size_t length)
{
    buffer->length = length;
    if (buffer->data)
        buffer->data[length] = '\0';
}
