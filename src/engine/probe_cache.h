/* Keeps the probe's answers in CLOCHE_CACHE, so that a command need not start a Python only to ask where it lives.
 *
 * An answer names the paths that it depends on, and is used only while each is as it was. Any failure is a miss. */
#pragma once

#include "base/buffer.h"

/* Ends the folders of an answer, and begins those paths. An answer without it is never kept. */
#define PROBE_DEPENDS "depends"

/* `script` is the probe's path. */
MUST_CHECK bool probe_cache_find(const char *program, const char *script, struct buffer *answer);

/* `begun` is when the probe was started, by CLOCK_REALTIME_COARSE. */
void probe_cache_keep(const char *program, const char *script, struct slice answer, uint64_t begun);
