/* What a worker does for a paused sandbox, without running any of its code. */
#pragma once

#include "engine/wasm/worker/wasi.h"

/* Does a control request that has just been received, and sends the answer. False if the worker must exit. */
MUST_CHECK bool control_run(struct wasi *wasi, const struct control *control);
