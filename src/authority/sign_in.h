/* The operator's sign-in to the console. A link from the command line, or a passkey, begins a session; only a link's
 * session may enrol a passkey. Links and sessions are random, are stored as their SHA-256, and are no tokens. Each
 * function is a transaction of its own. */
#pragma once

#include "authority/passkey.h"
#include "base/clock.h"
#include "base/digest.h"

#define SESSION_PREFIX "console_"

/* For a link to be opened, and then again for its session to enrol a passkey. */
#define LINK_LIFETIME (600 * SECOND)
#define SESSION_LIFETIME (SECOND * 3600 * 12)

/* No challenge that a passkey signs in with may be good for longer. */
#define CHALLENGE_LIFETIME (300 * SECOND)

struct sign_in {
    char secret[73]; /* set only as it is made */
    struct digest hash;
    char origin[MAX_ORIGIN_SIZE];
    uint64_t expires_at;
    bool may_enrol;
};

MUST_CHECK bool sign_in_make_link(struct ledger *ledger, const char *origin, struct sign_in *link, struct error *error);

/* Uses the link up. One that is unknown, used or expired is `unauthorized`. */
MUST_CHECK bool sign_in_by_link(struct ledger *ledger, struct slice secret, struct sign_in *session,
                                struct error *error);

/* The caller has checked that the challenge is its own, and fresh. Each is taken once. */
MUST_CHECK bool sign_in_by_passkey(struct ledger *ledger, const struct assertion *assertion, struct sign_in *session,
                                   struct error *error);

/* `unauthorized` unless `secret` is a session that has not ended. */
MUST_CHECK bool sign_in_find(struct ledger *ledger, struct slice secret, struct sign_in *session, struct error *error);

/* Uses up the session's right to enrol, and appends the passkey's key. Removing the passkey then ends the session. */
MUST_CHECK bool sign_in_enrol(struct ledger *ledger, const struct sign_in *session, const struct assertion *creation,
                              struct slice algorithm, struct slice name, struct buffer *key, struct error *error);
bool sign_in_fail_to_enrol(struct error *error);

/* Ends that session, or with NULL every session and link. `*count` is how many were still good. */
MUST_CHECK bool sign_in_end(struct ledger *ledger, const struct sign_in *session, uint64_t *count, struct error *error);
