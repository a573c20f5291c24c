/* The Python libraries that are slow enough to import for a template to have them loaded. A set of them is bits. */
#pragma once

#include "base/buffer.h"

/* Returns the set with what importing this top-level module calls for. */
unsigned libraries_add(unsigned libraries, struct slice module);

/* Nothing, for a set that has only the standard library; any other as it is. */
unsigned libraries_if_slow(unsigned libraries);

bool libraries_are_known(uint64_t libraries);

/* Appends their names, with commas between. */
void libraries_list(unsigned libraries, struct buffer *out);
