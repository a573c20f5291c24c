/* The answer to a request. A zeroed struct is one for which nothing has run. */
#pragma once

#include "base/error.h"
#include "model/capture.h"
#include "model/language.h"

struct failure {
    enum error_type type;
    struct buffer message;
    struct buffer exception;
    struct buffer traceback;
    struct buffer hint;
    uint64_t line;      /* 0 if unknown */
    bool is_of_network; /* the runner says that a lookup or a connection had failed */
};

enum ended {
    ENDED_NEVER_RAN,
    ENDED_RETURNED,
    ENDED_EXITED,
    ENDED_RAISED,
    ENDED_KILLED,
};

enum teardown {
    TEARDOWN_NONE,
    TEARDOWN_VERIFIED,
    TEARDOWN_FAILED,
    TEARDOWN_PENDING,
};

/* Of a live sandbox, after a call. */
enum state {
    STATE_NONE,
    STATE_KEPT,
    STATE_LOST,
};

/* What one attempt leaves. The buffers that hold JSON hold a list's items without its brackets. */
struct outcome {
    struct failure failure;
    struct buffer result;
    struct capture standard_output;
    struct capture standard_error;
    struct buffer outputs;
    struct buffer files;
    struct buffer files_omitted;
    enum ended ended;
    uint32_t exit_code;
    unsigned isolation;
    enum teardown teardown;
    enum state state;
    const char *evidence; /* of the teardown */
};

struct envelope {
    struct buffer id; /* JSON */
    char run_id[33];
    char task_name[101]; /* empty for "main" */
    enum language language;
    const char *engine;
    const char *limits;    /* JSON: how the engine holds each */
    const char *recording; /* what became of it; NULL if the run was not recorded */
    struct buffer moved;   /* why the run left the wasm engine; empty if it did not */
    char changes[33];      /* the id of those that it has left to review; empty for none */
    struct outcome outcome;
    struct buffer tests; /* the verdicts, as a list's items; empty if the request has no tests */

    /* Over all attempts. */
    uint64_t retries;
    uint64_t duration;
    uint64_t cpu;
    uint64_t ram;
    uint64_t held; /* by a live sandbox after the call, with its scratch files; it is not written */
    uint64_t fuel;
    bool has_fuel;
    struct buffer host_requests;
    struct buffer denials;
    uint64_t unrecorded;
    bool has_acted;
    bool had_effect; /* a host call may have changed something, so there is no retry */

    bool was_attempted;    /* false for a request that was refused */
    struct buffer written; /* once it has been recorded: the whole as JSON, which nothing may change */
};

/* Replaces the outcome's failure. */
void outcome_fail(struct outcome *outcome, const struct error *error);

/* The same, but it keeps where the code was, if the runner has said. */
void outcome_stop(struct outcome *outcome, const struct error *error);
void outcome_free(struct outcome *outcome);

/* Adds to `host_requests` and `denials`. Calls that `acted` beyond the host have room kept for them, so that a flood
 * of others cannot push them out. */
void envelope_record(struct envelope *envelope, struct slice host_requests, struct slice denials, bool acted);

/* Whether the code has called a tool or a host, or may have changed a mount. */
static inline bool envelope_has_reached_out(const struct envelope *envelope)
{
    return envelope->had_effect || envelope->host_requests.length || envelope->unrecorded;
}

/* Ends `host_requests` in {"kind": "more", "count": N} if N calls did not fit in either list. */
void envelope_close_record(struct envelope *envelope);

void envelope_free(struct envelope *envelope);
bool envelope_is_success(const struct envelope *envelope);

/* NULL for TEARDOWN_NONE. */
const char *teardown_name(enum teardown teardown);

/* The layer that is this bit of enum isolation, or NULL past the last. */
const char *isolation_name(size_t bit);

/* Writes the member "isolation" of the object that `out` ends in. */
void envelope_write_isolation(struct buffer *out, unsigned isolation);

/* Writes an object like the envelope's `error`, but with no traceback and with its texts cut to 1 KB. */
void failure_write_briefly(struct buffer *out, const struct failure *failure);

/* Writes one line of JSON, without a line end. If memory ran out for any part, it sets `out->failed`. */
void envelope_write(struct buffer *out, const struct envelope *envelope);
