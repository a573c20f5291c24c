/* Tokens. Each is random, is stored as its SHA-256, and carries a policy as its ceiling. A token sees what it and its
 * descendants have made, and nothing else. Each function is a transaction of its own. */
#pragma once

#include "base/digest.h"
#include "ledger/ledger.h"
#include "model/policy/policy.h"

#define TOKEN_PREFIX "cloche_"
#define TOKEN_ID_LENGTH 16
#define MAX_TOKEN_DEPTH 8

/* It never changes, so it may be kept and shared by threads. Whether it is still good is token_check()'s to say. */
struct token {
    char id[TOKEN_ID_LENGTH + 1];
    char line[MAX_TOKEN_DEPTH * (TOKEN_ID_LENGTH + 1) + 1]; /* its root's id down to its own, each followed by a "/" */
    uint64_t expires_at;
    struct policy policy;
};

/* Finds the token that `secret` is, which must be neither revoked nor expired: else `unauthorized`. `id` has room for
 * TOKEN_ID_LENGTH and a NUL. */
MUST_CHECK bool token_identify(struct ledger *ledger, struct slice secret, char *id, struct error *error);

/* For the operator: finds one, in whatever state, by itself, its id or the start of that. */
MUST_CHECK bool token_find(struct ledger *ledger, struct slice word, char *id, struct error *error);

/* `unauthorized` once the token has been revoked or has expired. Any other error is the ledger's. */
MUST_CHECK bool token_check(struct ledger *ledger, const char *id, struct error *error);

/* The same, and it sets the SHA-256 by which the token is stored. */
MUST_CHECK bool token_find_hash(struct ledger *ledger, const char *id, struct digest *hash, struct error *error);

/* As token_check(), inside a transaction. */
MUST_CHECK bool token_is_good(struct ledger *ledger, const char *id, struct error *error);

/* Reads the token and its policy, whose programs and secrets are still to be found: see policy_complete(). Free the
 * token either way. */
MUST_CHECK bool token_load(struct ledger *ledger, const char *id, struct token *token, struct error *error);
void token_free(struct token *token);

/* Whether `token` is the one whose line that is, or an ancestor of it. */
static inline bool token_sees(const struct token *token, struct slice line)
{
    return slice_starts(line, token->line);
}

/* Each appends {"token", "token_id", "expires_at"}. A child is what `body`, a JSON object, narrows its parent to:
 * wider is `denied`, and too many is `busy`. */
MUST_CHECK bool token_create(struct ledger *ledger, const struct policy *policy, const char *name, uint64_t lifetime,
                             struct buffer *answer, struct error *error);
MUST_CHECK bool token_mint(struct ledger *ledger, const struct token *parent, struct slice body, struct buffer *answer,
                           struct error *error);

/* Revokes the token and its descendants, and withdraws what they are waiting to have approved. With a `caller`, one
 * that it does not see is `not_found`. `*count` is how many were still good. It needs no room on the disk. */
MUST_CHECK bool token_revoke(struct ledger *ledger, const struct token *caller, const char *id, uint64_t *count,
                             struct error *error);

/* Inside a durable transaction: brings the tables up to date with the revocations that found the disk full. */
void token_apply_revocations(struct ledger *ledger);
