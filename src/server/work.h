/* A request that runs code: its place in the queue, its options, and its answer, streamed if the client asks. */
#pragma once

#include "server/client_tools.h"

struct work {
    struct exchange *exchange;
    struct ticket ticket;
    struct registry_entry *entry; /* NULL unless it is an operation on a live sandbox */
    struct run_options options;
    struct admission_hooks hooks;
    void (*on_admitted)(struct work *work); /* for such an operation; may be NULL */
    bool is_admitted;
    bool has_yielded; /* since then, and must be let in again */
    struct stream stream;
    struct client_tools tools;
    bool is_streamed;
    uint64_t start;
};

/* The most memory that the exchange's request may use under `owner`, in a sandbox of its own. */
uint64_t work_weigh(struct exchange *exchange, const struct tenant *owner);

/* Waits to be let in, under the exchange's token. `work` must not move afterwards. */
MUST_CHECK bool work_begin(struct work *work, struct exchange *exchange, uint64_t memory, struct error *error);

/* Fills in the options for one operation on a live sandbox, which is let in under the sandbox's owner once it has its
 * turn. A refusal is that operation's error. The ticket needs no party. `work` must not move afterwards. */
void work_prepare(struct work *work, struct exchange *exchange, struct registry_entry *entry, struct ticket ticket);

/* The same, for one that wakes the sandbox with the exchange's request, and so may use all its `ram` and `disk`. */
void work_prepare_call(struct work *work, struct exchange *exchange, struct registry_entry *entry);

/* Streams what follows, if the client has asked for that. The work must then end in one of the answers. */
void work_allow_stream(struct work *work);

void work_end(struct work *work);

/* The same, and counts it in the metrics if it was attempted. */
void work_end_run(struct work *work, const struct envelope *envelope);

/* Each ends the work and returns as a handler does. The first frees the envelope. For the second, `json` is an
 * envelope, or NULL for the refusal that is in `error`. */
MUST_CHECK bool work_answer(struct work *work, struct envelope *envelope, struct error *error);
MUST_CHECK bool work_answer_json(struct work *work, const struct buffer *json, struct error *error);

/* The same, with the module that the exchange's body compiles to, or the envelope that says why there is none. */
MUST_CHECK bool work_compile(struct work *work, struct supervisor *supervisor, struct error *error);
