/* Errors as E2B's clients read them: {"code", "message"}, where the code is the status or, in the Connect protocol, a
 * name. */
#pragma once

#include "server/exchange.h"

#define fail_unserved(exchange, error, format, ...)                                                                    \
    ((exchange)->status = HTTP_STATUS_NOT_IMPLEMENTED,                                                                 \
     fail(error, ERROR_INVALID_REQUEST, "Cloche does not serve " format, __VA_ARGS__) ||                               \
         with_hint(error, "its page docs/e2b.md lists what it serves of E2B's API"))

/* `is_inside` is for a route of the sandbox itself, where one that has gone is a bad gateway. */
void refusal_send(struct exchange *exchange, const struct error *error, bool is_inside);

/* Appends the frame that ends a Connect stream with this error. */
void refusal_write_frame(struct buffer *out, int status, const struct error *error);
