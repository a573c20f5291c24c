/* What live.c, live_call.c, live_copy.c and live_record.c share. */
#pragma once

#include "supervisor/live.h"
#include "supervisor/residence.h"
#include "supervisor/run.h"

/* What a live sandbox was opened with, for it and all its copies. Only the atomic members change. */
struct lineage {
    atomic_size_t references;
    atomic_uint_fast64_t copies_made;
    _Atomic pthread_t caller; /* on process: the thread that has the one residence's turn, or 0 */
    char id[33];              /* of the run that opened it */
    struct supervisor *supervisor;
    const struct policy *policy;
    const struct token *token;
    const struct engine *engine;
    struct engine_state *engine_state;
    struct spec spec;
    yyjson_doc *defaults; /* for each call */
    yyjson_doc *no_code;  /* laid over a request that has none of its own */
};

/* The part that a restore replaces. */
struct body {
    struct residence *residence; /* NULL once it is gone, and for a snapshot on wasm */
    uint64_t copy;
    struct buffer state;    /* of a snapshot on wasm */
    struct buffer packages; /* the entries so far, as a JSON array */
    struct package_set set;
    uint64_t seed;
    uint64_t most_ram; /* that any call has been given */
};

struct live {
    pthread_mutex_t turn; /* taken before its residence's */
    char id[33];
    struct lineage *lineage;
    struct body body;
    bool is_snapshot;
    bool is_closed;
    bool was_not_seen_to_go;
    const char *_Atomic why_gone;
    uint64_t last_used;
};

/* Takes both turns, unless the sandbox is gone. live_let_go() gives them back, and notes if it has gone meanwhile. */
MUST_CHECK bool live_take(struct live *live, int cancel, struct error *error);
void live_let_go(struct live *live, bool is_kept);
MUST_CHECK bool live_await_turn(struct live *live, int cancel, struct error *error);

/* Ends a body, and leaves it empty. False if it was not seen to go. */
bool body_end(struct body *body, bool is_there);

/* Something that is no call of the caller's, and may yet change the host. */
struct operation {
    const struct lineage *lineage; /* NULL if it cannot, and so is not recorded */
    char run_id[33];
    uint64_t began;
    struct buffer title; /* for the log */
    struct run_entry entry;
};

/* Nothing may be done if this fails. `write` is NULL but for a file. Call operation_end() either way: it gives the
 * envelope the receipt's id, and fails it if the receipt cannot be written. */
MUST_CHECK bool operation_begin(struct operation *operation, const struct lineage *lineage, const char *kind,
                                const struct control *write, struct error *error);
void operation_end(struct operation *operation, struct envelope *envelope);

/* Makes a call of Cloche's own, with no code, though what earlier calls left may run in it. `kind` is for its receipt.
 * `state` is for a residence that has not started. `*is_kept` says whether the body has come through. */
MUST_CHECK bool body_call(const struct lineage *lineage, struct body *body, const char *kind, const char *members,
                          struct slice state, int cancel, bool *is_kept, struct error *error);

/* On wasm: the state of a paused body, and a new residence started from one. */
MUST_CHECK bool body_export(const struct lineage *lineage, struct body *body, struct buffer *state,
                            struct error *error);
MUST_CHECK bool body_start(const struct lineage *lineage, struct body *body, const char *kind, const char *members,
                           struct slice state, int cancel, struct error *error);

/* The envelope of something that ran no code. */
void live_answer(const struct live *live, const struct error *error, struct envelope *envelope);
