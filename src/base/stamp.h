/* Tells whether any of a list of files has changed, without reading them. */
#pragma once

#include "base/buffer.h"

/* Appends the identity and the time of change of each of `paths`, or that it is missing. Each path ends in a NUL.
 * False if one may have changed since `since`, a CLOCK_REALTIME: what was read from it then may not be what is stamped.
 */
MUST_CHECK bool stamp_take(struct slice paths, uint64_t since, struct buffer *stamp);

/* Whether they are all as they were stamped. */
MUST_CHECK bool stamp_holds(struct slice paths, struct slice stamp);
