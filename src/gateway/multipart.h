/* Splits a multipart/form-data body into frames as it arrives, and keeps no more of it than one part's head. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct multipart {
    char delimiter[80]; /* a line end, two dashes and the boundary */
    struct buffer pending;
    enum {
        MULTIPART_PREAMBLE,
        MULTIPART_HEAD,
        MULTIPART_CONTENTS,
        MULTIPART_EPILOGUE,
    } place;
};

/* For one that is zeroed or freed. `type` is the Content-Type. */
MUST_CHECK bool multipart_open(struct multipart *parts, struct slice type, struct error *error);

/* Appends to `out` a FRAME_GATEWAY_PART for each part that begins, and its contents as FRAME_GATEWAY_BODY. */
MUST_CHECK bool multipart_take(struct multipart *parts, struct slice piece, bool is_last, struct buffer *out,
                               struct error *error);

void multipart_free(struct multipart *parts);
