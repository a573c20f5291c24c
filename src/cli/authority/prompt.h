/* Questions to the person at the controlling terminal. Nothing is ever taken from a pipe, a flag or a variable. */
#pragma once

#include "base/error.h"

#define SCOPED_REPLY __attribute__((cleanup(reply_wipe)))

struct reply {
    char text[1024];
    size_t length;
};

/* Returns the terminal, or -1. */
MUST_CHECK int prompt_open(struct error *error);

/* What was typed ahead of the question is dropped. */
MUST_CHECK bool prompt_ask(int terminal, const char *question, bool is_secret, int cancel, struct reply *reply,
                           struct error *error);
void reply_wipe(struct reply *reply);

static inline struct slice reply_slice(const struct reply *reply)
{
    return (struct slice){reply->text, reply->length};
}
