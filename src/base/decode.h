/* Makes UTF-8 of what a user has saved. A byte order mark says whether it is UTF-16, and is dropped; with no mark the
 * bytes stay as they are. Broken UTF-16 becomes bytes that are not UTF-8, so it is refused like any such.
 *
 * The C library loads its converter for UTF-16 on demand, which a confined or a static program cannot do. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* It starts zeroed. */
struct decoder {
    bool has_begun;
    const char *utf16;  /* its name for iconv; NULL for UTF-8 */
    struct buffer held; /* the start of a mark or a character, which the next piece completes */
};

/* Decodes a piece of a stream, in place. */
MUST_CHECK bool decode_piece(struct decoder *decoder, struct buffer *text, bool is_last, struct error *error);

MUST_CHECK static inline bool decode_text(struct buffer *text, struct error *error)
{
    return decode_piece(&(struct decoder){0}, text, true, error);
}

/* The platform's part of that, by iconv or by a page's TextDecoder. `out` is empty. */
MUST_CHECK bool decode_utf16(struct decoder *decoder, struct slice units, bool is_last, struct buffer *out,
                             struct error *error);

/* For what must be UTF-8, such as the body of a request. */
static inline struct slice without_utf8_mark(struct slice text)
{
    return slice_starts(text, "\xEF\xBB\xBF") ? slice_after(text, 3) : text;
}
