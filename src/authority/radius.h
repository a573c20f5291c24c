/* A token's blast radius: what its holder can read, write, reach and spend. */
#pragma once

#include "authority/token.h"

/* In words, or as JSON. `days` is how long nobody looks; 0 for until the token expires. */
MUST_CHECK bool radius_write(struct ledger *ledger, const struct token *token, uint64_t days, bool as_json,
                             struct buffer *out, struct error *error);
