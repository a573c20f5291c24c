/* The Python libraries that are slow enough to import for a template to have them loaded. A set of them is bits. */
#pragma once

#include "base/buffer.h"

/* The bit of the library that has this top-level module, or 0. */
unsigned libraries_bit(struct slice module);

/* Appends their names, with commas between. */
void libraries_list(unsigned libraries, struct buffer *out);
