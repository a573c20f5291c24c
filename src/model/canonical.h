/* One spelling for values that are equal. */
#pragma once

#include "model/json.h"

/* Appends bytes, not JSON, that are the same for two values exactly if they differ only in how numbers are written,
 * and in the order of an object's, a set's or a map's members. `value` must have passed value_copy(). */
void canonical_write(struct buffer *out, yyjson_val *value);
