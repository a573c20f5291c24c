/* Headers, as fields: a name and a value for each. */
#pragma once

#include "base/text.h"
#include "http/message.h"
#include "wire/egress.h"

struct header {
    struct slice name;
    struct slice value;
};

#define EACH_HEADER(header, list)                                                                                      \
    for (struct frame rest_ = {.rest = (list)}; rest_.rest.length && headers_next(&rest_, &(header));)

MUST_CHECK bool headers_next(struct frame *rest, struct header *header);
void headers_add(struct buffer *headers, struct slice name, struct slice value);
void headers_add_all(struct buffer *headers, const struct message *message);

void headers_drop(struct buffer *headers, const char *names);

/* Appends "Name: value" and a line end. */
void header_write(struct buffer *out, struct slice name, struct slice value);
