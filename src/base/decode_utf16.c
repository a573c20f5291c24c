#include <iconv.h>

#include "base/decode.h"

bool decode_utf16(struct decoder *decoder, struct slice units, bool is_last, struct buffer *out, struct error *error)
{
    size_t room = units.length / 2 * 3 + 1;
    char *from = (char *)units.data;
    char *to = buffer_reserve(out, room);
    if (!to)
        return fail_no_memory(error);
    iconv_t converter = iconv_open("UTF-8", decoder->utf16);
    if ((intptr_t)converter == -1) {
        fail_errno(error, ERROR_INVALID_REQUEST, "this system's iconv cannot read %s", decoder->utf16);
        return with_hint(error, "save the file as UTF-8, or install the C library's gconv modules");
    }
    while (iconv(converter, &from, &units.length, &to, &room) == SIZE_MAX && (errno == EILSEQ || is_last)) {
        size_t skipped = smaller(2, units.length);
        from += skipped, units.length -= skipped;
        *to++ = '\xFF', room--;
    }
    iconv_close(converter);
    buffer_commit(out, (size_t)(to - out->data));
    if (units.length)
        buffer_append(&decoder->held, (struct slice){from, units.length});
    return true;
}
