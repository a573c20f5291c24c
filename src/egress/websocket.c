#include "egress/websocket.h"

#include "model/secrets/scrub.h"

#define FINAL 0x80U
#define EXTENDED 0x70U
#define OPCODE 0x0FU
#define CONTROL 0x08U
#define MASKED 0x80U
#define SHORT_LENGTH 126U
#define LONG_LENGTH 127U
#define FRAGMENT_SIZE MEGABYTE

static void put_frame(struct buffer *out, unsigned first, struct slice payload)
{
    unsigned size = payload.length < SHORT_LENGTH ? 0 : payload.length <= UINT16_MAX ? 2 : 8;
    buffer_append_byte(out, (char)first);
    buffer_append_byte(out, (char)(!size ? payload.length : size == 2 ? SHORT_LENGTH : LONG_LENGTH));
    while (size--)
        buffer_append_byte(out, (char)((uint64_t)payload.length >> (8 * size)));
    buffer_append(out, payload);
}

static void take_payload(struct websocket *websocket, struct slice *rest, struct buffer *out)
{
    struct slice piece = slice_first(*rest, websocket->left);
    *rest = slice_after(*rest, piece.length);
    websocket->left -= piece.length;
    scrubber_add(&websocket->scrubber, piece, &websocket->message);
    bool is_last = !websocket->left && websocket->is_final;
    if (is_last) {
        scrubber_flush(&websocket->scrubber, &websocket->message);
        scrubber_free(&websocket->scrubber);
        websocket->scrubber.sent = 0;
        websocket->is_in_message = false;
    }
    out->failed |= websocket->message.failed;
    if (!is_last && websocket->message.length < FRAGMENT_SIZE)
        return;
    put_frame(out, (is_last ? FINAL : 0) | websocket->opcode, buffer_slice(&websocket->message));
    buffer_clear(&websocket->message);
    websocket->opcode = 0;
}

/* Returns the length of the header, or 0 if it is not all there. */
static size_t read_header(struct slice bytes, uint64_t *length)
{
    *length = bytes.length < 2 ? 0 : (uint8_t)bytes.data[1] & ~MASKED;
    size_t size = *length == LONG_LENGTH ? 10 : *length == SHORT_LENGTH ? 4 : 2;
    *length = size > 2 ? 0 : *length;
    for (size_t i = 2; i < smaller(size, bytes.length); i++)
        *length = *length << 8U | (uint8_t)bytes.data[i];
    return size <= bytes.length ? size : 0;
}

static void put_control(const struct websocket *websocket, unsigned first, struct slice payload, struct buffer *out)
{
    SCOPED_BUFFER struct buffer text = {0};
    buffer_append(&text, payload);
    scrub_in_place(websocket->scrubber.policy, &text);
    put_frame(out, first, buffer_slice(&text));
}

bool websocket_scrub(struct websocket *websocket, struct buffer *raw, struct buffer *out)
{
    struct slice rest = buffer_slice(raw);
    if (websocket->left)
        take_payload(websocket, &rest, out);
    uint64_t length = 0;
    for (size_t size = 0; (size = read_header(rest, &length));) {
        unsigned first = (uint8_t)rest.data[0];
        bool is_control = first & CONTROL;
        if (first & EXTENDED || (uint8_t)rest.data[1] & MASKED ||
            (is_control ? length >= SHORT_LENGTH : websocket->is_in_message == ((first & OPCODE) != 0)))
            return false;
        if (is_control && rest.length < size + length)
            break;
        rest = slice_after(rest, size);
        if (is_control) {
            put_control(websocket, first, slice_first(rest, length), out);
            rest = slice_after(rest, length);
            continue;
        }
        websocket->opcode = websocket->is_in_message ? websocket->opcode : first & OPCODE;
        websocket->is_in_message = true;
        websocket->is_final = first & FINAL;
        websocket->left = length;
        take_payload(websocket, &rest, out);
    }
    buffer_drop_front(raw, raw->length - rest.length);
    return !out->failed;
}

void websocket_free(struct websocket *websocket)
{
    scrubber_free(&websocket->scrubber);
    buffer_free(&websocket->message);
}
