#include "authority/passkey.h"

#include <stdio.h>

#include "authority/fido.h"
#include "base/digest.h"
#include "base/text.h"

#define MAX_PASSKEY_NAME 100

bool assertion_read(struct assertion *assertion, yyjson_val *credential, struct slice origin, struct error *error)
{
    *assertion = (struct assertion){json_member(credential, "id"), origin};
    return ceremony_read(&assertion->ceremony, yyjson_obj_get(credential, "response"), error);
}

void assertion_free(struct assertion *assertion)
{
    ceremony_free(&assertion->ceremony);
}

bool passkey_enrol(struct ledger *ledger, const struct assertion *creation, struct slice algorithm, struct slice name,
                   struct buffer *key, struct error *error)
{
    const struct ceremony *ceremony = &creation->ceremony;
    SCOPED_BUFFER struct buffer bytes = {0};
    SCOPED_BUFFER struct buffer credential = {0};
    if (name.length > MAX_PASSKEY_NAME)
        return fail(error, ERROR_INVALID_REQUEST, "a passkey's name may have %d bytes at most", MAX_PASSKEY_NAME);
    if (!ceremony_check_creation(ceremony, creation->origin, error) ||
        !fido_read_key(algorithm, buffer_slice(&ceremony->authenticator_data), key, &bytes, error))
        return false;
    base64url_encode(&credential, buffer_slice(&bytes));
    if (credential.failed)
        return fail_no_memory(error);
    struct digest id = digest_of(buffer_slice(key));
    return ledger_change(ledger, "INSERT OR IGNORE INTO passkeys VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL)",
                         CELLS(SLICE(slice_first(slice_of(id.hex), PASSKEY_ID_LENGTH)), SLICE(buffer_slice(key)),
                               SLICE(buffer_slice(&credential)), SLICE(creation->origin), SLICE(name),
                               NUMBER(ceremony_counter(ceremony)), NUMBER(ledger_now()))) ||
           fail(error, ERROR_CONFLICT, "that passkey is enrolled already, or has been removed: make a new one");
}

static sqlite3_stmt *find_row(struct ledger *ledger, const struct assertion *assertion, struct error *error)
{
    sqlite3_stmt *row = ledger_row(
        ledger, "SELECT public_key, counter FROM passkeys WHERE credential = ? AND origin = ? AND retired_at IS NULL",
        CELLS(SLICE(assertion->credential), SLICE(assertion->origin)));
    if (!row) {
        fail(error, ERROR_DENIED, "that passkey is not enrolled with this supervisor for %.*s",
             SHOWN(assertion->origin));
        error_set_hint(error, "enrol one through a link from cloche console");
    }
    return row;
}

bool passkey_find_key(struct ledger *ledger, const struct assertion *assertion, struct buffer *key, struct error *error)
{
    sqlite3_stmt *row = find_row(ledger, assertion, error);
    if (row)
        buffer_append(key, row_text(row, 0));
    return row && (!key->failed || fail_no_memory(error));
}

bool passkey_count_use(struct ledger *ledger, const struct assertion *assertion, struct slice key, struct error *error)
{
    sqlite3_stmt *row = find_row(ledger, assertion, error);
    if (!row)
        return false;
    if (!slice_equals(row_text(row, 0), key))
        return fail(error, ERROR_DENIED, "the passkey's signature does not hold");
    uint32_t counter = ceremony_counter(&assertion->ceremony);
    if (row_number(row, 1) && counter <= row_number(row, 1)) {
        fail(error, ERROR_DENIED, "the passkey's counter has not gone up: this answer is old, or the key was copied");
        return with_hint(error, "try again; if it recurs, remove the passkey with cloche console --remove");
    }
    ledger_change(ledger, "UPDATE passkeys SET counter = ?, used_at = ? WHERE credential = ?",
                  CELLS(NUMBER(counter), NUMBER(ledger_now()), SLICE(assertion->credential)));
    return true;
}

bool passkey_verify(struct ledger *ledger, const struct assertion *assertion, struct slice challenge,
                    struct buffer *key, struct error *error)
{
    return passkey_find_key(ledger, assertion, key, error) &&
           ceremony_check_assertion(&assertion->ceremony, assertion->origin, challenge, buffer_slice(key), error) &&
           passkey_count_use(ledger, assertion, buffer_slice(key), error);
}

bool passkey_is_enrolled(struct ledger *ledger, struct slice key, struct slice origin)
{
    return ledger_number(ledger, "SELECT 1 FROM passkeys WHERE public_key = ? AND origin = ? AND retired_at IS NULL",
                         CELLS(SLICE(key), SLICE(origin)));
}

bool passkey_list(struct ledger *ledger, struct slice origin, struct buffer *out, size_t *count, struct error *error)
{
    SCOPED_BUFFER struct buffer unwanted = {0};
    out = out ? out : &unwanted;
    *count = 0;
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    buffer_append_byte(out, '[');
    for (sqlite3_stmt *row = ledger_row(
             ledger, "SELECT credential FROM passkeys WHERE origin = ? AND retired_at IS NULL", CELLS(SLICE(origin)));
         row; row = ledger_next(ledger, row), ++*count) {
        json_next(out, NULL);
        buffer_format(out, "{\"type\":\"public-key\",\"id\":\"%s\"}", row_text(row, 0).data);
    }
    buffer_append_byte(out, ']');
    return ledger_end(ledger, true, error);
}

bool passkey_remove(struct ledger *ledger, const char *start, char *id, struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_DURABLE, error))
        return false;
    sqlite3_stmt *row = ledger_row(ledger,
                                   "SELECT min(id), count(*), public_key FROM passkeys WHERE id >= ?1 AND"
                                   " id < ?1 || '~' AND ?1 <> '' AND retired_at IS NULL",
                                   CELLS(TEXT(start)));
    uint64_t count = row ? row_number(row, 1) : 0;
    if (count == 1) {
        snprintf(id, PASSKEY_ID_LENGTH + 1, "%s", row_text(row, 0).data);
        ledger_change(ledger, "UPDATE approvals SET state = 'withdrawn' WHERE state = 'approved' AND approver = ?",
                      CELLS(SLICE(row_text(row, 2))));
        ledger_change(ledger, "DELETE FROM sessions WHERE passkey = ?", CELLS(SLICE(row_text(row, 2))));
        ledger_change(ledger, "UPDATE passkeys SET retired_at = ? WHERE id = ?", CELLS(NUMBER(ledger_now()), TEXT(id)));
    } else {
        fail(error, ERROR_NOT_FOUND, "%s passkey has an id that starts with %s", count ? "more than one" : "no", start);
        error_set_hint(error, "see the ids with cloche console --list");
    }
    return ledger_end(ledger, count == 1, error);
}
