#include "egress/headers.h"

bool headers_next(struct frame *rest, struct header *header)
{
    header->name = frame_take_bytes(rest);
    header->value = frame_take_bytes(rest);
    return !rest->broken;
}

void headers_add(struct buffer *headers, struct slice name, struct slice value)
{
    frame_put_bytes(headers, name);
    frame_put_bytes(headers, value);
}

void headers_add_all(struct buffer *headers, const struct message *message)
{
    for (struct slice rest = buffer_slice(&message->headers); rest.length;) {
        struct slice name = slice_split(&rest, '\0');
        headers_add(headers, name, slice_trim(slice_split(&rest, '\0')));
    }
}

void headers_drop(struct buffer *headers, const char *names)
{
    struct buffer kept = {.failed = headers->failed};
    struct header header;
    EACH_HEADER (header, buffer_slice(headers))
        if (!name_is_among(header.name, names))
            headers_add(&kept, header.name, header.value);
    buffer_free(headers);
    *headers = kept;
}

void header_write(struct buffer *out, struct slice name, struct slice value)
{
    buffer_append(out, name);
    buffer_append_text(out, ": ");
    buffer_append(out, value);
    buffer_append_text(out, "\r\n");
}
