/* Reads the files of a multipart/form-data body, without copying them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct multipart {
    char delimiter[80]; /* a line end, two dashes and the boundary */
    struct slice rest;  /* what follows the last delimiter */
};

MUST_CHECK bool multipart_open(struct multipart *parts, struct slice type, struct slice body, struct error *error);
bool multipart_has_more(const struct multipart *parts);

/* Sets `name` to the next part's file name, which may be empty. */
MUST_CHECK bool multipart_next(struct multipart *parts, struct buffer *name, struct slice *contents,
                               struct error *error);
