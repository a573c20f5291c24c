/* Environment variables, as a series of fields that each hold NAME=value. */
#pragma once

#include "model/json.h"
#include "wire/frame.h"

#define MAX_VARIABLES 1000
#define MAX_ENVIRONMENT_SIZE MEGABYTE

/* Adds an entry of `env_variables`: NAME=value as it is, and NAME with the caller's value if it has one. */
void variables_add(struct buffer *list, struct slice entry);

/* The same, for each item of an array. */
void variables_list(yyjson_val *entries, struct buffer *list);

/* Adds the variables of `base` whose names the list lacks. */
void variables_inherit(struct buffer *list, struct slice base);

/* For a list that is being made by looking names up: a short name, given many times, may stand for a long value. */
MUST_CHECK bool variables_check_size(const struct buffer *list, struct error *error);

/* The last NAME=value with this name; no data if there is none. */
struct slice variables_find(struct slice list, struct slice name);

/* Adds those by which programs find the sandbox's certificate authority, unless they are there. */
void variables_add_trust(struct buffer *list);
