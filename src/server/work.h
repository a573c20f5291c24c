/* A request that runs code: its place in the queue, its options, and its answer, streamed if the client asks. */
#pragma once

#include "server/stream.h"

struct work {
    struct exchange *exchange;
    struct ticket ticket;
    struct run_options options;
    struct stream stream;
    bool is_streamed;
    uint64_t start;
};

/* The most memory that the body's request may use under `owner`, if what it leaves out is as in `defaults`. */
uint64_t work_weigh(struct exchange *exchange, const struct tenant *owner, const struct limits *defaults);

/* Waits to be let in under `owner`. It fills in the ticket's party. `work` must not move afterwards. */
MUST_CHECK bool work_begin(struct work *work, struct exchange *exchange, struct tenant *owner, struct ticket ticket,
                           struct error *error);

/* Streams what follows, if the client has asked for that. The work must then end in one of the answers. */
void work_allow_stream(struct work *work);

void work_end(struct work *work);

/* Each ends the work and returns as a handler does. The first frees the envelope. For the second, `json` is an
 * envelope, or NULL for the refusal that is in `error`. */
MUST_CHECK bool work_answer(struct work *work, struct envelope *envelope, struct error *error);
MUST_CHECK bool work_answer_json(struct work *work, const struct buffer *json, struct error *error);

/* The same, with the module that the exchange's body compiles to, or the envelope that says why there is none. */
MUST_CHECK bool work_compile(struct work *work, struct supervisor *supervisor, struct error *error);
