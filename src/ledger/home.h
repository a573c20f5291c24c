#pragma once

#include "base/buffer.h"

/* Sets `path` to the absolute folder of Cloche's state, which need not exist: CLOCHE_HOME, else cloche in the
 * XDG state folder. False if there is no telling. */
MUST_CHECK bool home_find(struct buffer *path);

/* The same for what can be made again: CLOCHE_CACHE, else cloche in the XDG cache folder. */
MUST_CHECK bool home_find_cache(struct buffer *path);

/* Makes the folder and those above it, for the user alone. Sets errno on failure. */
MUST_CHECK bool home_make(char *path);
