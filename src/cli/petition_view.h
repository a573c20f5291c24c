/* What a person is shown of a plan or a gate: only what the digest covers, and the operator's own name for the token.
 */
#pragma once

#include "authority/approval.h"

MUST_CHECK bool petition_view_write(struct buffer *out, struct ledger *ledger, const struct petition *petition,
                                    struct error *error);

/* One line, or one item of a JSON list. */
void petition_view_list(struct buffer *out, const struct petition *petition, bool as_json);
