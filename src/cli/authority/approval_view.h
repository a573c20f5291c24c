/* What a person is shown of a plan or a gate: only what the digest covers, and the operator's own name for the token.
 */
#pragma once

#include "authority/approval.h"

MUST_CHECK bool approval_view_write(struct buffer *out, struct ledger *ledger, const struct approval_request *approval,
                                    struct error *error);

/* One line, or one item of a JSON list. */
void approval_view_list(struct buffer *out, const struct approval_request *approval, bool as_json);
