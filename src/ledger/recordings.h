/* The folder recordings/ in Cloche's home: a file for each recorded run, named by its id. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Makes the folder if need be. Returns -1 on failure. */
MUST_CHECK int recordings_open(struct error *error);

/* Adds a file, whole or not at all, and removes the oldest if there are then too many. */
MUST_CHECK bool recordings_add(int folder, const char *run_id, struct slice contents);

/* Appends the path of the one recording whose id starts with `prefix`. */
MUST_CHECK bool recordings_find(const char *prefix, struct buffer *path, struct error *error);
