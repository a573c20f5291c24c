/* The command's own stdout and stderr. On a terminal, control characters from a guest or a file are shown as
 * escapes, so they cannot move the cursor, retitle the window or reach the clipboard. Elsewhere bytes are exact. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* The escapes are JSON's, so JSON stays JSON. Sets errno on failure. */
bool terminal_write(int fd, struct slice text);

/* Appends text as part of one line, escaped wherever it is going. */
void terminal_append_line(struct buffer *out, struct slice text);

/* A line of Cloche's own, on stderr. */
PRINTF_LIKE(1, 2) void terminal_say(const char *format, ...);

/* Says the error and its hint, and returns the exit status. */
int terminal_fail(const struct error *error);
