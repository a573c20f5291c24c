/* The events that answer a cell, each a line of JSON. */
#pragma once

#include "model/envelope.h"

void events_write_count(struct buffer *out, uint64_t executions);

/* `number` is 1 or 2. */
void events_write_output(struct buffer *out, int number, struct slice text);

/* The cell's results, its error, and the end. */
void events_write_outcome(struct buffer *out, const struct envelope *envelope);
