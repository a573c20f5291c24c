#include <sodium.h>

#include "base/text.h"

static void encode(struct buffer *out, struct slice bytes, int variant)
{
    size_t size = sodium_base64_encoded_len(bytes.length, variant);
    char *room = bytes.length ? buffer_reserve(out, size) : NULL;
    if (room) {
        sodium_bin2base64(room, size, (const uint8_t *)bytes.data, bytes.length, variant);
        buffer_commit(out, size - 1);
    }
}

static bool decode(struct buffer *out, struct slice text, int variant)
{
    if (text.length == 0)
        return true;
    size_t size = text.length / 4 * 3 + 3;
    char *room = buffer_reserve(out, size);
    /* Line ends are skipped, since the base64 command wraps its output. */
    if (!room || sodium_base642bin((uint8_t *)room, size, text.data, text.length, "\r\n", &size, NULL, variant) != 0)
        return false;
    buffer_commit(out, size);
    return true;
}

void base64_encode(struct buffer *out, struct slice bytes)
{
    encode(out, bytes, sodium_base64_VARIANT_ORIGINAL);
}

bool base64_decode(struct buffer *out, struct slice text)
{
    text = slice_trim(text);
    return decode(out, text,
                  slice_ends(text, "=") ? sodium_base64_VARIANT_ORIGINAL : sodium_base64_VARIANT_ORIGINAL_NO_PADDING);
}

void base64url_encode(struct buffer *out, struct slice bytes)
{
    encode(out, bytes, sodium_base64_VARIANT_URLSAFE_NO_PADDING);
}

bool base64url_decode(struct buffer *out, struct slice text)
{
    return decode(out, text, sodium_base64_VARIANT_URLSAFE_NO_PADDING);
}
