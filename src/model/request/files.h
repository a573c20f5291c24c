/* The `files` of a request. */
#pragma once

#include "model/json.h"

/* Checks the names and contents in `object`, and appends two fields for each file. `*size` is their contents' total. */
MUST_CHECK bool files_read(yyjson_val *object, struct buffer *out, uint64_t *size, struct error *error);
