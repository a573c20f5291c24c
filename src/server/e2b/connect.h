/* The Connect protocol's streams, in JSON. A frame is a byte of flags, a big-endian length of 32 bits, and a message.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define CONNECT_STREAM "application/connect+json"

/* The message is appended between the two. */
size_t connect_begin_frame(struct buffer *out, bool is_last);
void connect_end_frame(struct buffer *out, size_t mark);

/* Narrows a body of one frame to its message. */
MUST_CHECK bool connect_unframe(struct slice *body, struct error *error);
