/* Reads a file of any length a line at a time, in bounded memory. A byte order mark, UTF-16, any line end and
 * blank lines all read like a clean file. */
#pragma once

#include "base/decode.h"

struct lines {
    int fd;
    const char *name;
    int cancel;
    uint64_t limit; /* the longest line */

    uint64_t number;   /* of the line last returned, from 1 */
    uint64_t position; /* about how many bytes of the file that has taken */

    struct decoder decoder;
    bool at_end;
    bool after_return;
    uint64_t ends_seen;
    struct buffer text;
    size_t taken;
};

enum line_status {
    LINE_READ,
    LINE_REFUSED, /* this line only: the error says why, and the next can be read */
    LINE_END,
    LINE_FAILED,
};

/* Replaces `line` with the next one that is not blank. */
MUST_CHECK enum line_status lines_next(struct lines *lines, struct buffer *line, struct error *error);

/* Whether lines_next() would surely return without reading. */
bool lines_has_next(const struct lines *lines);

void lines_free(struct lines *lines);
