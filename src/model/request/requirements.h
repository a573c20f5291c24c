/* The request's `packages`: each is NAME[EXTRAS]VERSION-SPECIFIERS, which is the part of PEP 508 that can name only
 * something in an index. */
#pragma once

#include "model/json.h"

/* Checks the request's `packages`: an array of NAME[EXTRAS]VERSION-SPECIFIERS. */
MUST_CHECK bool requirements_check(yyjson_val *entries, struct error *error);

/* Checks them too, and appends them with a space between each and the next. The text is the same whatever their
 * order, repetition, letter case and spacing. */
MUST_CHECK bool requirements_normalise(yyjson_val *entries, struct buffer *out, struct error *error);
MUST_CHECK bool requirements_normalise_one(yyjson_val *entry, struct buffer *out, struct error *error);
