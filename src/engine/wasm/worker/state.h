/* The state of an interpreter's sandbox, for another to start from: how its memory differs from the snapshot,
 * its scratch files, its open ones, and its unread input. Mounts are grants, and are not part of it. */
#pragma once

#include "engine/wasm/worker/wasi.h"

enum state_purpose {
    STATE_FOR_TASKS,
    STATE_FOR_COPY, /* of a paused sandbox: with its clocks and every descriptor */
};

/* Sends the state as FRAME_STATE. */
MUST_CHECK enum wasi_errno state_export(struct wasi *wasi, enum state_purpose purpose);

/* The size that the memory must be grown to first. */
uint64_t state_memory_size(struct slice state);

/* The state came from another worker, and is checked like anything else that a guest has touched.
 * `*standard_input` is borrowed from it. */
MUST_CHECK bool state_import(struct wasi *wasi, struct slice state, struct slice *standard_input);
