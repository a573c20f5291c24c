/* The command's own stdout and stderr. On a terminal, control characters from a guest or a file are shown as
 * escapes, so they cannot move the cursor, retitle the window or reach the clipboard. Elsewhere bytes are exact. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* The escapes are JSON's, so JSON stays JSON. Sets errno on failure. */
bool terminal_write(int fd, struct slice text);

/* Appends text as part of one line, escaped as by terminal_append_visible() wherever it is going. */
void terminal_append_line(struct buffer *out, struct slice text);

/* For what a person must judge. Whatever could hide or reorder text is shown as an escape: control, bidirectional and
 * invisible characters, and bytes that are not UTF-8. Each line starts with `indent`, and the last is ended. */
void terminal_append_visible(struct buffer *out, struct slice text, const char *indent);

/* One of the ledger's times, as the local date and time. */
void terminal_append_time(struct buffer *out, uint64_t time);

/* Says that a run waits for a person. It is a waiting_handler. */
struct approval_request;
void terminal_announce(void *context, const struct approval_request *approval);

/* Writes to stdout, or sets the error. */
MUST_CHECK bool terminal_print(const struct buffer *text, struct error *error);

/* A line of Cloche's own, on stderr. */
PRINTF_LIKE(1, 2) void terminal_say(const char *format, ...);

/* Says the error and its hint, and returns the exit status. */
int terminal_fail(const struct error *error);
