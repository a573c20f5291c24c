/* Frames: a 32-bit length of payload, a 32-bit type, and the payload. Everything is little-endian.
 * A payload is raw bytes, or a series of fields: a 64-bit number, or a 32-bit length and that many bytes. */
#pragma once

#include "base/buffer.h"
#include "wire/protocol.h"

#define FRAME_HEADER_SIZE 8

/* frame_begin() returns the mark that frame_end() needs. Frames may nest. */
size_t frame_begin(struct buffer *out, enum frame_type type);
void frame_end(struct buffer *out, size_t mark);
void frame_put_number(struct buffer *out, uint64_t number);
void frame_put_bytes(struct buffer *out, struct slice bytes);

/* Writes a whole frame whose payload is raw bytes. */
void frame_put_raw(struct buffer *out, enum frame_type type, struct slice payload);

/* A frame being read. Taking a field that is not there gives 0 or nothing and sets `broken`. */
struct frame {
    uint32_t type;
    struct slice rest;
    bool broken;
};

uint64_t frame_take_integer(struct frame *frame, size_t size);
uint64_t frame_take_number(struct frame *frame);
struct slice frame_take_bytes(struct frame *frame);

/* Whether every field taken was there, and nothing is left. */
MUST_CHECK bool frame_is_spent(const struct frame *frame);

/* The fields of `list` as strings, in one allocation that ends in NULL. NULL without memory. */
MUST_CHECK char **frame_strings(struct slice list);

/* Cuts a stream of bytes into frames. It grows with the bytes that arrive, never with a length that is claimed. */
struct frame_reader {
    struct buffer bytes;
    size_t taken;
    size_t limit;
};

enum frame_status {
    FRAME_WHOLE,
    FRAME_PARTIAL,
    FRAME_TOO_LARGE,
};

/* A whole frame lasts until the next frame_reader_compact(). For one that is too large, only the type is set. */
MUST_CHECK enum frame_status frame_reader_next(struct frame_reader *reader, struct frame *frame);

/* Forgets the frames that have been read. Call it before appending to `bytes`. */
void frame_reader_compact(struct frame_reader *reader);

static inline bool frame_reader_is_empty(const struct frame_reader *reader)
{
    return reader->taken == reader->bytes.length;
}
