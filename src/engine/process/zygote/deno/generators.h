/* Deno seeds two random number generators as it starts, which every fork would repeat. It exports no way to seed them
 * again, so they are found in its memory. Its others are seeded on first use, and the template does not use them. */
#pragma once

#include "base/error.h"

/* Between these two, V8 must draw a few times. For the second, this is the only thread. */
void generators_watch(void);
MUST_CHECK bool generators_find(struct error *error);

MUST_CHECK bool generators_reseed(void);
