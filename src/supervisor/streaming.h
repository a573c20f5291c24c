/* Gives a run's output to its caller as it comes, and never a byte twice though the run moves (see move.h).
 *
 * While a run may move, its first output is held back for a moment, and dropped if it does. What has been shown by then
 * must be printed again, and is skipped. All of this is for the caller's thread alone. */
#pragma once

#include "supervisor/supervisor.h"

struct streaming {
    struct buffer held;  /* frames, whose type is the stream */
    uint64_t held_until; /* on clock_now(); 0 until something is held */
    uint64_t cpu;        /* at the last review */
    unsigned reviews;
    bool may_hold;
    size_t shown[2];
    struct slice awaited[2]; /* the part of that which has not been printed again */
    bool has_diverged;
};

struct run;

/* Before each attempt of the top level. */
void streaming_reset(struct run *run);

/* `stream` is 1 or 2. */
void streaming_add(struct run *run, int stream, struct slice bytes);

/* Shows what is held, and holds nothing more, unless what was shown is still awaited. */
void streaming_release(struct run *run);

/* When streaming_review() is due, on clock_now(). */
uint64_t streaming_deadline(const struct streaming *streaming);

static inline bool streaming_is_due(const struct streaming *streaming)
{
    return streaming->held_until && clock_now() >= streaming->held_until;
}

/* Releases the output, unless the code is on its way to being hot on a busy machine, which must not decide whether it
 * moves. `cpu` is the time that it has used, or 0 if it cannot become hot. */
void streaming_review(struct run *run, uint64_t cpu);

/* The code is about to start again. `printed` is what it did the first time, and must outlast the attempt. */
void streaming_rewind(struct streaming *streaming, const struct outcome *printed);

/* The move has been given up: shows the rest of what the code printed the first time. */
void streaming_restore(struct run *run, const struct outcome *printed);

static inline bool streaming_has_shown(const struct streaming *streaming)
{
    return streaming->shown[0] || streaming->shown[1];
}

static inline bool streaming_is_behind(const struct streaming *streaming)
{
    return streaming->awaited[0].length || streaming->awaited[1].length || streaming->has_diverged;
}
