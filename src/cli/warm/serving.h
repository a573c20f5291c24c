/* The resident's own side: see confine/resident.h. */
#pragma once

#include "confine/resident.h"
#include "supervisor/supervisor.h"

/* Lends sandboxes until it is cancelled, has been unused for `idle`, or finds that Cloche or its own context has
 * changed. It then gives up its name, and returns once the last loan has ended. */
MUST_CHECK bool resident_serve(struct supervisor *supervisor, const struct resident *resident, uint64_t idle,
                               int cancel, struct error *error);
