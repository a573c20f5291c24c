/* The broker: the one place that decides a guest's calls to the host, the same way for every engine and language.
 * It knows a run by the channel that the call came on, never by anything in the call. */
#pragma once

#include "confine/pool.h"
#include "model/envelope.h"
#include "wire/frame.h"

struct broker {
    struct envelope *envelope; /* where calls and refusals are recorded */
    struct pool *compilers;
    bool allow_weaker;
    size_t denial_count;
};

/* Answers the payload of a FRAME_CALL with a whole FRAME_REPLY in `reply`. False if the call is malformed. */
MUST_CHECK bool broker_call(struct broker *broker, struct frame *call, struct wait wait, struct buffer *reply);
