/* A plan for the page: what cloche approve shows, as data. */
#pragma once

#include "model/json.h"

/* From the subject and the store, whose digests it checks. */
MUST_CHECK bool plan_json_write(struct buffer *out, yyjson_val *subject, int cancel, struct error *error);

/* Writes a member of the object that `out` ends in: the value's JSON, as a string. */
void json_put_as_text(struct buffer *out, const char *key, yyjson_val *value);
