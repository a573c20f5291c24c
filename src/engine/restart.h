/* The `restart` entry of an engine whose sandboxes have the process engine's init. */
#pragma once

#include "engine/engine.h"

MUST_CHECK bool engine_restart(const struct engine *engine, struct container *container, uint64_t copy,
                               struct error *error);
