/* A view of bytes that something else owns. It may hold NULs and need not end in one. */
#pragma once

#include <string.h>
#include <strings.h>

#include "base/scope.h"

struct slice {
    const char *data;
    size_t length;
};

/* The arguments for "%.*s", cut to a length that suits a message. */
#define SHOWN(slice) (int)smaller((slice).length, 120), ((slice).data ? (slice).data : "")

static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, text ? strlen(text) : 0};
}

static inline bool slice_equals(struct slice a, struct slice b)
{
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

static inline bool slice_is(struct slice slice, const char *text)
{
    return slice_equals(slice, slice_of(text));
}

static inline bool slice_is_any_case(struct slice slice, const char *text)
{
    return slice.length == strlen(text) && (slice.length == 0 || strncasecmp(slice.data, text, slice.length) == 0);
}

static inline int slice_compare(struct slice a, struct slice b)
{
    int order = a.length && b.length ? memcmp(a.data, b.data, smaller(a.length, b.length)) : 0;
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static inline struct slice slice_first(struct slice slice, size_t count)
{
    return (struct slice){slice.data, smaller(count, slice.length)};
}

static inline struct slice slice_after(struct slice slice, size_t count)
{
    count = smaller(count, slice.length);
    return count ? (struct slice){slice.data + count, slice.length - count} : slice;
}

static inline struct slice slice_last(struct slice slice, size_t count)
{
    return slice_after(slice, slice.length - smaller(count, slice.length));
}

static inline bool slice_starts(struct slice slice, const char *prefix)
{
    return slice_is(slice_first(slice, strlen(prefix)), prefix);
}

static inline bool slice_ends(struct slice slice, const char *suffix)
{
    return slice_is(slice_last(slice, strlen(suffix)), suffix);
}

static inline bool slice_has(struct slice slice, char byte)
{
    return slice.length && memchr(slice.data, byte, slice.length);
}

/* Returns what comes before the first `separator`, or everything, and leaves what follows it in `rest`. */
static inline struct slice slice_split(struct slice *rest, char separator)
{
    const char *found = rest->length ? memchr(rest->data, separator, rest->length) : NULL;
    struct slice head = found ? slice_first(*rest, (size_t)(found - rest->data)) : *rest;
    *rest = slice_after(*rest, head.length + 1);
    return head;
}

/* Returns what follows the last `separator`, or everything. */
static inline struct slice slice_after_last(struct slice slice, char separator)
{
    const char *found = slice.length ? memrchr(slice.data, separator, slice.length) : NULL;
    return found ? slice_after(slice, (size_t)(found - slice.data) + 1) : slice;
}

/* Whether `path` is `folder` or lies beneath it. */
static inline bool path_is_within(struct slice path, struct slice folder)
{
    folder.length -= slice_ends(folder, "/");
    return slice_equals(slice_first(path, folder.length), folder) &&
           (path.length == folder.length || slice_starts(slice_after(path, folder.length), "/"));
}

static inline bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline struct slice slice_trim(struct slice slice)
{
    while (slice.length && is_space(slice.data[0]))
        slice = slice_after(slice, 1);
    while (slice.length && is_space(slice.data[slice.length - 1]))
        slice.length--;
    return slice;
}
