#include "authority/sign_in.h"

#include <stdio.h>

/* The rest of a row of `sessions`. */
struct entry {
    bool is_link;
    struct slice passkey;
    struct slice challenge;
};

/* A session's row outlasts it for as long as its challenge could be good. */
static bool issue(struct ledger *ledger, struct slice origin, struct entry entry, struct sign_in *made)
{
    uint64_t now = ledger_now();
    const char *prefix = entry.is_link ? "" : SESSION_PREFIX;
    *made = (struct sign_in){.expires_at = now + (entry.is_link ? LINK_LIFETIME : SESSION_LIFETIME) / MILLISECOND,
                             .may_enrol = !entry.is_link && !entry.passkey.length};
    snprintf(made->origin, sizeof made->origin, "%.*s", (int)origin.length, origin.data);
    random_hex(stpcpy(made->secret, prefix), sizeof made->hash.hex);
    made->hash = digest_of(slice_of(made->secret));
    ledger_change(ledger, "DELETE FROM sessions WHERE expires_at + ? < ?",
                  CELLS(NUMBER(CHALLENGE_LIFETIME / MILLISECOND), NUMBER(now)));
    return ledger_change(ledger, "INSERT OR IGNORE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)",
                         CELLS(TEXT(made->hash.hex), TEXT(entry.is_link ? "link" : "active"), SLICE(origin),
                               NUMBER(made->expires_at),
                               NUMBER(made->may_enrol ? now + LINK_LIFETIME / MILLISECOND : 0), SLICE(entry.passkey),
                               SLICE(entry.challenge)));
}

bool sign_in_make_link(struct ledger *ledger, const char *origin, struct sign_in *link, struct error *error)
{
    return ledger_begin(ledger, LEDGER_WRITE, error) &&
           ledger_end(ledger,
                      issue(ledger, slice_of(origin), (struct entry){.is_link = true}, link) ||
                          fail(error, ERROR_INTERNAL, "the link could not be stored"),
                      error);
}

static bool fail_unknown(bool is_link, struct error *error)
{
    fail(error, ERROR_UNAUTHORIZED, "%s",
         is_link ? "the link has been used, has expired, or is not this supervisor's"
                 : "the console needs the operator's sign-in, and no token stands for it");
    return with_hint(error, "sign in with a passkey, or have the supervisor's user get a link from cloche console");
}

static bool find(struct ledger *ledger, struct slice secret, bool is_link, struct sign_in *found, struct error *error)
{
    *found = (struct sign_in){.hash = digest_of(secret)};
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    sqlite3_stmt *row = ledger_row(
        ledger,
        "SELECT origin, expires_at, enrol_until > ?3 FROM sessions WHERE hash = ?1 AND state = ?2 AND expires_at > ?3",
        CELLS(TEXT(found->hash.hex), TEXT(is_link ? "link" : "active"), NUMBER(ledger_now())));
    if (row) {
        snprintf(found->origin, sizeof found->origin, "%s", row_text(row, 0).data);
        found->expires_at = row_number(row, 1);
        found->may_enrol = row_number(row, 2);
    }
    return ledger_end(ledger, row || fail_unknown(is_link, error), error);
}

bool sign_in_find(struct ledger *ledger, struct slice secret, struct sign_in *session, struct error *error)
{
    return find(ledger, secret, false, session, error);
}

/* It is looked up first, so that a guess holds up no writer. */
bool sign_in_by_link(struct ledger *ledger, struct slice secret, struct sign_in *session, struct error *error)
{
    struct sign_in link;
    if (!find(ledger, secret, true, &link, error) || !ledger_begin(ledger, LEDGER_DURABLE, error))
        return false;
    bool is_ours =
        ledger_change(ledger, "DELETE FROM sessions WHERE hash = ? AND state = 'link'", CELLS(TEXT(link.hash.hex))) &&
        issue(ledger, slice_of(link.origin), (struct entry){0}, session);
    return ledger_end(ledger, is_ours || fail_unknown(true, error), error);
}

bool sign_in_by_passkey(struct ledger *ledger, const struct assertion *assertion, struct sign_in *session,
                        struct error *error)
{
    SCOPED_BUFFER struct buffer key = {0};
    struct slice challenge = buffer_slice(&assertion->ceremony.challenge);
    struct digest used = digest_of(challenge);
    /* Any stranger can get this far, so the ledger is not held while the helper works. */
    if (!ledger_begin(ledger, LEDGER_READ, error) ||
        !ledger_end(ledger, passkey_find_key(ledger, assertion, &key, error), error) ||
        !ceremony_check_assertion(&assertion->ceremony, assertion->origin, challenge, buffer_slice(&key), error) ||
        !ledger_begin(ledger, LEDGER_WRITE, error))
        return false;
    bool is_in =
        passkey_count_use(ledger, assertion, buffer_slice(&key), error) &&
        (issue(ledger, assertion->origin, (struct entry){false, buffer_slice(&key), slice_of(used.hex)}, session) ||
         fail(error, ERROR_DENIED, "that challenge has been used: ask for another"));
    return ledger_end(ledger, is_in, error);
}

bool sign_in_fail_to_enrol(struct error *error)
{
    fail(error, ERROR_DENIED, "only a link's session may enrol a passkey, once, in its first 10 minutes");
    return with_hint(error, "get a new link from cloche console");
}

bool sign_in_enrol(struct ledger *ledger, const struct sign_in *session, const struct assertion *creation,
                   struct slice algorithm, struct slice name, struct buffer *key, struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_DURABLE, error))
        return false;
    bool is_enrolled =
        passkey_enrol(ledger, creation, algorithm, name, key, error) &&
        (ledger_change(
             ledger,
             "UPDATE sessions SET enrol_until = 0, passkey = ? WHERE hash = ? AND state = 'active' AND enrol_until > ?",
             CELLS(SLICE(buffer_slice(key)), TEXT(session->hash.hex), NUMBER(ledger_now()))) ||
         sign_in_fail_to_enrol(error));
    return ledger_end(ledger, is_enrolled, error);
}

bool sign_in_end(struct ledger *ledger, const struct sign_in *session, uint64_t *count, struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_DURABLE, error))
        return false;
    *count = (uint64_t)ledger_change(ledger,
                                     "UPDATE sessions SET state = 'ended' WHERE hash = coalesce(?, hash) AND"
                                     " state <> 'ended' AND expires_at > ?",
                                     CELLS(TEXT(session ? session->hash.hex : NULL), NUMBER(ledger_now())));
    return ledger_end(ledger, true, error);
}
