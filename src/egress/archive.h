/* A body that is itself a gzip or zip file. An echo inside cannot be replaced, so it is unpacked as it passes, and the
 * response is stopped before the guest has the bytes that hold one. */
#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include "model/policy/policy.h"

/* Set the first members, and zero the rest. It must not move. */
struct archive {
    const struct policy *policy;
    size_t margin; /* more than any echo takes */
    const _Atomic bool *is_stopped;

    enum {
        ARCHIVE_UNKNOWN,
        ARCHIVE_GZIP,
        ARCHIVE_ZIP,
        ARCHIVE_OTHER,
    } kind;
    bool is_inflating;
    z_stream stream;
    struct buffer packed; /* what has not been let out */
    size_t checked;       /* of that */
    struct buffer text;   /* the end of what has been unpacked, and the present piece */
    uint64_t packed_total;
    uint64_t unpacked_total;
};

/* Appends what may be let out, which is all that is left if `is_last`. */
MUST_CHECK bool archive_pass(struct archive *archive, struct slice bytes, bool is_last, struct buffer *out,
                             struct error *error);
void archive_free(struct archive *archive);
