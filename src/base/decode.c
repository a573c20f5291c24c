#include "base/decode.h"

#include <iconv.h>

static bool convert(struct decoder *decoder, struct slice units, bool is_last, struct buffer *out, struct error *error)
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

bool decode_piece(struct decoder *decoder, struct buffer *text, bool is_last, struct error *error)
{
    if (decoder->held.length) {
        buffer_append(&decoder->held, buffer_slice(text));
        buffer_free(text);
        *text = decoder->held;
        decoder->held = (struct buffer){0};
    }
    if (text->failed)
        return fail_no_memory(error);
    struct slice bytes = buffer_slice(text);
    if (!decoder->has_begun && !is_last && bytes.length < 3 && (!bytes.length || (uint8_t)bytes.data[0] >= 0xEF)) {
        buffer_append(&decoder->held, bytes);
        buffer_truncate(text, 0);
        return !decoder->held.failed || fail_no_memory(error);
    }
    if (!decoder->has_begun) {
        decoder->has_begun = true;
        decoder->utf16 = slice_starts(bytes, "\xFF\xFE")   ? "UTF-16LE"
                         : slice_starts(bytes, "\xFE\xFF") ? "UTF-16BE"
                                                           : NULL;
        bytes = decoder->utf16 ? slice_after(bytes, 2) : without_utf8_mark(bytes);
    }
    if (!decoder->utf16) {
        buffer_drop_front(text, text->length - bytes.length);
        return true;
    }
    struct buffer decoded = {0};
    bool is_sound = !bytes.length || convert(decoder, bytes, is_last, &decoded, error);
    buffer_free(text);
    *text = decoded;
    return is_sound && (!decoder->held.failed || fail_no_memory(error));
}
