#include "server/e2b/multipart.h"

#include <stdio.h>

#include "base/text.h"

#define MAX_BOUNDARY 70
#define MAX_PART_HEAD (32 * KILOBYTE)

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

static bool fail_malformed(const char *why, struct error *error)
{
    return fail(error, ERROR_INVALID_REQUEST, "the body is not multipart/form-data: %s", why);
}

bool multipart_open(struct multipart *parts, struct slice type, struct slice body, struct error *error)
{
    struct slice before;
    struct slice boundary = split_at(&type, "boundary=", &before) ? slice_split(&type, ';') : slice_of("");
    if (slice_starts(boundary, "\"") && slice_ends(boundary, "\""))
        boundary = slice_after(slice_first(boundary, boundary.length - 1), 1);
    if (!boundary.length || boundary.length > MAX_BOUNDARY)
        return fail_malformed("its Content-Type needs a boundary of 1 to 70 characters", error);
    snprintf(parts->delimiter, sizeof parts->delimiter, "\r\n--%.*s", (int)boundary.length, boundary.data);
    parts->rest = body;
    return split_at(&parts->rest, parts->delimiter + strlen("\r\n"), &before) ||
           fail_malformed("it does not have its boundary", error);
}

bool multipart_has_more(const struct multipart *parts)
{
    return !slice_starts(parts->rest, "--");
}

/* As browsers write one, with three characters percent-encoded. Python's httpx also doubles a backslash. */
static void read_file_name(struct slice head, struct buffer *name)
{
    struct slice before;
    buffer_clear(name);
    if (!split_at(&head, "; filename=\"", &before))
        return;
    buffer_append(name, slice_split(&head, '"'));
    text_replace(name, slice_of("%22"), slice_of("\""));
    text_replace(name, slice_of("%0D"), slice_of("\r"));
    text_replace(name, slice_of("%0A"), slice_of("\n"));
    text_replace(name, slice_of("\\\\"), slice_of("\\"));
}

bool multipart_next(struct multipart *parts, struct buffer *name, struct slice *contents, struct error *error)
{
    struct slice head;
    if (!split_at(&parts->rest, parts->delimiter, contents))
        return fail_malformed("it does not end in its boundary", error);
    if (!split_at(contents, "\r\n\r\n", &head) || head.length > MAX_PART_HEAD)
        return fail_malformed("a part's headers do not end within 32 KB", error);
    read_file_name(head, name);
    return !name->failed || fail_no_memory(error);
}
