/* Environment variables, as a series of fields that each hold NAME=value. */
#pragma once

#include "model/json.h"
#include "wire/frame.h"

/* Adds an entry of `env_variables`: NAME=value as it is, and NAME with the caller's value if it has one. */
void variables_add(struct buffer *list, struct slice entry);

/* The same, for each item of an array. */
void variables_list(yyjson_val *entries, struct buffer *list);

/* The last NAME=value with this name; no data if there is none. */
struct slice variables_find(struct slice list, struct slice name);
