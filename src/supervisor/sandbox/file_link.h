/* One file operation's requests to the init: on a stream of its own or, where the engine has none, on the main link.
 * An answer is checked for its size and its time here, and for its sense by the caller. */
#pragma once

#include "supervisor/sandbox/operation.h"
#include "wire/files/frames.h"

struct file_link {
    struct operation operation;
    struct channel stream;
    const char *verb; /* for messages */
    struct buffer path;
    struct buffer to;
    bool is_open; /* the init holds something for it */

    /* Why it failed. Either ends it. */
    int status;
    struct error error;
};

/* It has the turn afterwards. `to` is NULL but for a move. Call file_link_end() either way. */
MUST_CHECK bool file_link_begin(struct file_link *link, struct sandbox *sandbox, const char *verb, const char *path,
                                const char *to, const struct run_options *options);

/* For a link that has been detached: waits for another turn. Call operation_end() on that either way. */
MUST_CHECK bool file_link_resume(struct file_link *link, struct operation *turn, const struct run_options *options);

/* Makes a request on the link's path, until it is done, and appends at most `most` bytes of answer. */
MUST_CHECK bool file_link_ask(struct file_link *link, struct file_request request, struct buffer *answer, uint64_t most,
                              int cancel);

/* Each is false. */
bool file_link_fail(struct file_link *link, int status);
bool file_link_fail_protocol(struct file_link *link);
bool file_link_fail_wait(struct file_link *link, enum wait_result result);

static inline bool file_link_has_failed(const struct file_link *link)
{
    return link->status || link->error.type;
}

void file_link_answer(const struct file_link *link, struct sandbox *sandbox, struct envelope *envelope);
void file_link_end(struct file_link *link);

/* Reads one entry as JSON. `name` stands in for an empty one. False if it is malformed. */
MUST_CHECK bool file_entry_to_json(struct frame *fields, struct slice name, struct buffer *out, uint64_t *size);
