/* What the console keeps in a server's memory. */
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"
#include "base/error.h"

struct console {
    uint8_t key[32];               /* of its challenges */
    atomic_uint_fast64_t visitors; /* requests under way that have no sign-in */
};

void console_init(struct console *console);

/* A challenge carries its own expiry and MAC, so handing one out stores nothing. It is good only for that `purpose`
 * and `holder`, and is longer than the digest that approves. */
void console_make_challenge(const struct console *console, const char *purpose, struct slice holder,
                            struct buffer *challenge);
MUST_CHECK bool console_check_challenge(const struct console *console, const char *purpose, struct slice holder,
                                        struct slice challenge, struct error *error);
