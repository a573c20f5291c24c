/* An overlay that an ordinary user has mounted cannot rename a folder of its lower layer, and says EXDEV. Programs such
 * as git take that for a failure, so the folder is moved an entry at a time. */
#pragma once

#include "base/scope.h"

/* For a rename of `name` within one overlay that has given EXDEV. What is copied up may take `*room` bytes, which is
 * lessened by as much. After a failure the folder is where it was. Sets errno. */
MUST_CHECK bool overlay_move(int from, const char *name, int to, const char *new_name, unsigned flags, uint64_t *room);
