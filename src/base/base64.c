#include <sodium.h>

#include "base/text.h"

void base64_encode(struct buffer *out, struct slice bytes)
{
    size_t size = sodium_base64_encoded_len(bytes.length, sodium_base64_VARIANT_ORIGINAL);
    char *room = bytes.length ? buffer_reserve(out, size) : NULL;
    if (room) {
        sodium_bin2base64(room, size, (const uint8_t *)bytes.data, bytes.length, sodium_base64_VARIANT_ORIGINAL);
        buffer_commit(out, size - 1);
    }
}

bool base64_decode(struct buffer *out, struct slice text)
{
    text = slice_trim(text);
    if (text.length == 0)
        return true;
    size_t size = text.length / 4 * 3 + 3;
    char *room = buffer_reserve(out, size);
    int variant = slice_ends(text, "=") ? sodium_base64_VARIANT_ORIGINAL : sodium_base64_VARIANT_ORIGINAL_NO_PADDING;
    /* Line ends are skipped, since the base64 command wraps its output. */
    if (!room || sodium_base642bin((uint8_t *)room, size, text.data, text.length, "\r\n", &size, NULL, variant) != 0)
        return false;
    buffer_commit(out, size);
    return true;
}
