/* Scrubs a host's WebSocket messages. Each is framed afresh, so that an echo is found across its fragments. */
#pragma once

#include "model/secrets/scrubber.h"

/* Set the scrubber's policy, and zero the rest. */
struct websocket {
    struct scrubber scrubber;
    struct buffer message; /* scrubbed, and not yet framed */
    uint8_t opcode;        /* that the next frame of it is to have */
    bool is_in_message;
    uint64_t left; /* of the frame that is being read */
    bool is_final;
};

/* Drops what it takes from `raw`, and appends frames. False if the host has broken the protocol. */
MUST_CHECK bool websocket_scrub(struct websocket *websocket, struct buffer *raw, struct buffer *out);
void websocket_free(struct websocket *websocket);
