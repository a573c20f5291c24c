/* Runs a recording again. Each sandbox plays its own tape, one after another, and nothing here answers a call: there is
 * no broker, so there can be no effect. A task starts from the state that the replay of its top level has made. */
#pragma once

#include "supervisor/replay/recording.h"
#include "supervisor/supervisor.h"

#define MAX_DIFFERENCES (STREAM_COUNT + 4)

/* How one sandbox went. */
struct scene {
    struct slice task;
    const char *cut; /* "timeout", "cpu_limit" or "killed" if it was stopped from outside, else NULL */
    bool has_fuel;   /* a killed one did not say how much it had burnt */
    uint64_t fuel;
    size_t difference_count;
    struct difference {
        const char *what;
        char recorded[64];
        char replayed[64];
    } differences[MAX_DIFFERENCES];
};

struct replay {
    struct supervisor *supervisor;
    bool allow_weaker;
    int cancel;
    void (*on_scene)(void *context, const struct scene *scene);
    void *context;
};

/* Stops after the first sandbox that differs. Appends the run's result, if it had one and it has come out the same.
 * False if the recording could not be played at all. */
MUST_CHECK bool replay_run(const struct replay *replay, const struct recording *recording, struct buffer *result,
                           struct error *error);
