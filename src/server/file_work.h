/* File operations on the exchange's sandbox, for routes of any shape. A file passes through in pieces, and each piece
 * is let in by itself, so a slow client holds no more than its connection. */
#pragma once

#include "server/serve_sandboxes.h"
#include "supervisor/sandbox/files.h"

/* With a `task_error`: the name of the errno. */
struct file_cause {
    char name[24];
};

static inline bool file_cause_is(const struct file_cause *cause, const char *name)
{
    return strcmp(cause->name, name) == 0;
}

/* The options for one operation, which adds `size` bytes to the sandbox. */
const struct run_options *file_work_prepare(struct work *work, struct exchange *exchange, uint64_t size);

/* Ends the work, and names its receipt in the answer's headers. False if the envelope is a failure. */
MUST_CHECK bool file_work_end(struct work *work, const struct envelope *envelope, struct file_cause *cause,
                              struct error *error);

/* Answers with the file. If it is false, nothing has been sent. */
MUST_CHECK bool file_send(struct exchange *exchange, const char *path, struct file_cause *cause, struct error *error);

/* Neither answers. The second reads the request's body, of any size. */
MUST_CHECK bool file_write(struct exchange *exchange, const char *path, struct slice data, struct file_cause *cause,
                           struct error *error);
MUST_CHECK bool file_receive(struct exchange *exchange, const char *path, struct file_cause *cause,
                             struct error *error);
