/* A helper process, as the supervisor holds it: a wasm worker, a compiler or a zygote. It starts with no environment,
 * in a session of its own, with only a channel and a lifeline, and it confines itself before it says READY. */
#pragma once

#include <sys/types.h>

#include "base/digest.h"
#include "base/error.h"
#include "wire/channel.h"

struct helper {
    pid_t pid;
    int pidfd;
    int lifeline;
    clockid_t cpu_clock;
    struct channel channel;
    bool ready;
    unsigned isolation; /* enum isolation; known once ready */
    bool was_idle;      /* it came from a pool, where it may have died unnoticed */
    bool has_served;    /* it has been given back to a pool after use */
    bool has_child;     /* it is given a moment to end and reap that */
    int death_signal;   /* after helper_kill(), if it died of one */
    int exit_status;
    struct digest speciality; /* the only work that it is now good for, in a pool of specialists */
    struct helper *next;      /* in a pool */
};

/* Starts `argv[0]` and does not wait for it. */
MUST_CHECK struct helper *helper_spawn(char *const argv[], struct error *error);

/* Waits until the helper has confined itself, and refuses one without Landlock unless `allow_weaker`. */
MUST_CHECK bool helper_await(struct helper *helper, bool allow_weaker, int cancel, struct error *error);

/* For a caller that waits by itself: takes what channel_receive() gave as the greeting, and sets `ready`. */
MUST_CHECK bool helper_take_greeting(struct helper *helper, enum wait_result result, struct frame *frame,
                                     struct error *error);

/* Kills the helper. True once its pidfd shows it gone. */
MUST_CHECK bool helper_kill(struct helper *helper);

/* Kills the helper, if that has not been done, and frees it. */
void helper_free(struct helper *helper);

/* Whether a failed channel means that the helper died while idle, before it read what was sent to it. */
bool helper_died_idle(const struct helper *helper);

/* Sets the error that a FRAME_UNAVAILABLE gives, and returns false. */
bool helper_read_refusal(struct frame *frame, struct error *error);

/* The helper's own side: says READY with `isolation`, or why it cannot serve if `error` is set. */
MUST_CHECK bool helper_announce(struct channel *channel, unsigned isolation, const struct error *error);
void helper_write_announcement(struct buffer *out, unsigned isolation, const struct error *error);
