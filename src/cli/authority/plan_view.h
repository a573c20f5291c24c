/* A plan, as it is shown to the person who decides on it. */
#pragma once

#include "model/json.h"

/* Appends all of the plan, from its subject and the store, and last a summary of what it may do. Whatever the agent
 * wrote is behind a margin. It fails if anything in the store has changed. */
MUST_CHECK bool plan_view_write(struct buffer *out, yyjson_val *subject, struct error *error);
