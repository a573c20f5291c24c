/* A batch's progress bar, on stderr if that is a terminal. */
#pragma once

#include "base/scope.h"

struct progress {
    bool enabled;
    bool visible;
    uint64_t size; /* of the input, or 0 if that is not known */
    uint64_t started;
    uint64_t drawn;
    uint64_t start_position;
    uint64_t start_count;

    uint64_t position;
    uint64_t count;
    uint64_t failures;
};

/* `position` and `count` are where a resumed batch starts. */
struct progress progress_start(int input, uint64_t position, uint64_t count);

/* Draws at most ten times a second, unless it has been hidden. */
void progress_draw(struct progress *progress);
void progress_hide(struct progress *progress);

/* Leaves the final state on the screen. */
void progress_finish(struct progress *progress);
