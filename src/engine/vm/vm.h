#pragma once

#include "engine/engine.h"
#include "engine/vm/image.h"

/* The image that the engine runs, which lasts as long as its state. NULL until it has been built. */
MUST_CHECK const struct image *vm_find_image(struct engine_state *state, struct error *error);
