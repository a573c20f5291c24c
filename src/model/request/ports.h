/* The field `ports`, whose entries are numbers and ranges such as "8000-8099". */
#pragma once

#include "model/json.h"

MUST_CHECK bool port_parse(struct slice word, uint16_t *port);
MUST_CHECK bool ports_check(yyjson_val *entries, struct error *error);

/* These take entries that have been checked, or NULL for none. */
bool ports_have(yyjson_val *entries, uint16_t port);

/* The first entry of `inner` that has a port which `outer` lacks, or NULL. */
yyjson_val *ports_find_wider(yyjson_val *inner, yyjson_val *outer);
