#include "gateway/multipart.h"

#include <stdio.h>

#include "base/text.h"
#include "wire/gateway.h"

#define MAX_BOUNDARY 70
#define MAX_PART_HEAD (32 * KILOBYTE)
#define HEAD_END "\r\n\r\n"

/* As slice_split(), but false if there is no `separator`. */
static bool split_at(struct slice *rest, const char *separator, struct slice *head)
{
    const char *found = rest->length ? memmem(rest->data, rest->length, separator, strlen(separator)) : NULL;
    if (!found)
        return false;
    *head = slice_first(*rest, (size_t)(found - rest->data));
    *rest = slice_after(*rest, head->length + strlen(separator));
    return true;
}

/* The same, but without a `separator` it takes all that cannot be the start of one. */
static bool take_until(struct slice *rest, const char *separator, struct slice *taken)
{
    if (split_at(rest, separator, taken))
        return true;
    *taken = slice_first(*rest, rest->length - smaller(rest->length, strlen(separator) - 1));
    *rest = slice_after(*rest, taken->length);
    return false;
}

static bool fail_malformed(const char *why, struct error *error)
{
    return fail(error, ERROR_INVALID_REQUEST, "the body is not multipart/form-data: %s", why);
}

bool multipart_open(struct multipart *parts, struct slice type, struct error *error)
{
    struct slice before;
    struct slice boundary = split_at(&type, "boundary=", &before) ? slice_split(&type, ';') : slice_of("");
    if (slice_starts(boundary, "\"") && slice_ends(boundary, "\""))
        boundary = slice_after(slice_first(boundary, boundary.length - 1), 1);
    if (!boundary.length || boundary.length > MAX_BOUNDARY)
        return fail_malformed("its Content-Type needs a boundary of 1 to 70 characters", error);
    snprintf(parts->delimiter, sizeof parts->delimiter, "\r\n--%.*s", (int)boundary.length, boundary.data);
    return true;
}

/* As browsers write one, with three characters percent-encoded. Python's httpx also doubles a backslash. */
static void put_file_name(struct buffer *out, struct slice head)
{
    SCOPED_BUFFER struct buffer name = {0};
    struct slice before;
    if (split_at(&head, "; filename=\"", &before))
        buffer_append(&name, slice_split(&head, '"'));
    text_replace(&name, slice_of("%22"), slice_of("\""));
    text_replace(&name, slice_of("%0D"), slice_of("\r"));
    text_replace(&name, slice_of("%0A"), slice_of("\n"));
    text_replace(&name, slice_of("\\\\"), slice_of("\\"));
    frame_put_raw(out, FRAME_GATEWAY_PART, buffer_slice(&name));
    out->failed |= name.failed;
}

/* It waits for a delimiter's length after the head, since one could begin in the head's last line end. */
static bool take_head(struct multipart *parts, struct slice *rest, struct buffer *out, struct error *error)
{
    struct slice after = *rest;
    struct slice head;
    struct slice part;
    if (slice_starts(*rest, "--")) {
        parts->place = MULTIPART_EPILOGUE;
        return true;
    }
    bool has_ended = take_until(&after, HEAD_END, &head);
    size_t size = head.length + strlen(HEAD_END);
    struct slice near = slice_first(*rest, size + strlen(parts->delimiter) - 1);
    if (head.length > MAX_PART_HEAD || split_at(&near, parts->delimiter, &part))
        return fail_malformed("a part's headers do not end within 32 KB", error);
    if (has_ended && after.length >= strlen(parts->delimiter)) {
        put_file_name(out, head);
        parts->place = MULTIPART_CONTENTS;
        *rest = after;
    }
    return true;
}

static bool take_some(struct multipart *parts, struct slice *rest, struct buffer *out, struct error *error)
{
    struct slice taken;
    switch (parts->place) {
    case MULTIPART_PREAMBLE:
        if (take_until(rest, parts->delimiter + strlen("\r\n"), &taken))
            parts->place = MULTIPART_HEAD;
        break;
    case MULTIPART_HEAD:
        return take_head(parts, rest, out, error);
    case MULTIPART_CONTENTS:
        if (take_until(rest, parts->delimiter, &taken))
            parts->place = MULTIPART_HEAD;
        if (taken.length)
            frame_put_raw(out, FRAME_GATEWAY_BODY, taken);
        break;
    case MULTIPART_EPILOGUE:
        rest->length = 0;
        break;
    }
    return true;
}

bool multipart_take(struct multipart *parts, struct slice piece, bool is_last, struct buffer *out, struct error *error)
{
    buffer_append(&parts->pending, piece);
    if (parts->pending.failed)
        return fail_no_memory(error);
    struct slice rest = buffer_slice(&parts->pending);
    for (bool has_moved = true; has_moved;) {
        unsigned before = parts->place;
        if (!take_some(parts, &rest, out, error))
            return false;
        has_moved = parts->place != before;
    }
    buffer_drop_front(&parts->pending, parts->pending.length - rest.length);
    return !is_last || parts->place == MULTIPART_EPILOGUE ||
           fail_malformed(parts->place == MULTIPART_PREAMBLE ? "it does not have its boundary"
                                                             : "it does not end in its boundary",
                          error);
}

void multipart_free(struct multipart *parts)
{
    buffer_free(&parts->pending);
    *parts = (struct multipart){0};
}
