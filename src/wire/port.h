/* The frames of a STREAM_PORT: one question, and its answer. A stream that is asked nothing only shows, by its end,
 * that the sandbox has gone. */
#pragma once

#include "wire/frame.h"

enum port_wish {
    PORT_PROBE,     /* only say whether something listens there */
    PORT_CARRY,     /* connect, and after the answer carry raw bytes on this stream */
    PORT_HAND_OVER, /* connect, and send the socket with the answer */
    PORT_WISH_COUNT,
};

struct port_question {
    enum port_wish wish;
    uint16_t port;
};

struct port_answer {
    int status;          /* an errno: ECONNREFUSED if nothing listens, and ENETDOWN if it has no network of its own */
    bool is_frozen;      /* nothing in the sandbox is running */
    uint16_t other_port; /* after a probe: another on which something listens, or 0 */
};

/* It is fixed, so that a reader takes none of the bytes that follow. */
#define PORT_ANSWER_SIZE (FRAME_HEADER_SIZE + 3 * sizeof(uint64_t))

void port_question_write(struct buffer *out, struct port_question question);
MUST_CHECK bool port_question_read(struct frame *frame, struct port_question *question);
void port_answer_write(struct buffer *out, struct port_answer answer);

/* `bytes` is the whole frame. */
MUST_CHECK bool port_answer_read(struct slice bytes, struct port_answer *answer);
