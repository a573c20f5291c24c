#include "base/decode.h"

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
    bool is_sound = !bytes.length || decode_utf16(decoder, bytes, is_last, &decoded, error);
    buffer_free(text);
    *text = decoded;
    return is_sound && (!decoder->held.failed || fail_no_memory(error));
}
