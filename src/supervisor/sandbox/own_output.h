/* A wasm worker returns the files of output/ from its own memory. A persistent sandbox's are on the disk, so the
 * supervisor finds them there. */
#pragma once

#include "supervisor/sandbox/state.h"

struct run;

struct own_output {
    int folder; /* the working folder, borrowed; -1 if there is nothing to do */
    struct timespec since;
};

/* Before a call. */
struct own_output own_output_mark(const struct sandbox *sandbox);

/* After it: adds what it has written there to the envelope. `run` is NULL if nothing ran. */
void own_output_collect(const struct own_output *output, struct run *run, struct envelope *envelope);
