#include "authority/token.h"

#include <sodium.h>
#include <stdio.h>

#include "base/text.h"
#include "model/policy/ceiling.h"
#include "model/units.h"
#include "model/value.h"

#define MAX_IN_TREE 10000
#define MAX_BODY_SIZE (64 * KILOBYTE)
#define MAX_TOKEN_NAME 100

/* The rows of a line's token and its descendants: "~" sorts after every digit. */
#define BENEATH "line >= ?1 AND line < ?1 || '~'"

static bool judge(sqlite3_stmt *row, struct error *error)
{
    bool is_revoked = row && slice_is(row_text(row, 0), "revoked");
    if (row && slice_is(row_text(row, 0), "active") && row_number(row, 1) > ledger_now())
        return true;
    fail(error, ERROR_UNAUTHORIZED, "the token %s",
         !row         ? "is not one of this supervisor's"
         : is_revoked ? "has been revoked"
                      : "has expired");
    return with_hint(error, "the supervisor's user makes one with cloche token create --policy FILE");
}

bool token_identify(struct ledger *ledger, struct slice secret, char *id, struct error *error)
{
    struct digest hash = digest_of(secret);
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    sqlite3_stmt *row = ledger_row(
        ledger, "SELECT current_state(state, line), expires_at, id FROM tokens WHERE hash = ?", CELLS(TEXT(hash.hex)));
    snprintf(id, TOKEN_ID_LENGTH + 1, "%s", row ? row_text(row, 2).data : "");
    return ledger_end(ledger, judge(row, error), error);
}

bool token_is_good(struct ledger *ledger, const char *id, struct error *error)
{
    return judge(
        ledger_row(ledger, "SELECT current_state(state, line), expires_at FROM tokens WHERE id = ?", CELLS(TEXT(id))),
        error);
}

bool token_check(struct ledger *ledger, const char *id, struct error *error)
{
    return ledger_begin(ledger, LEDGER_READ, error) && ledger_end(ledger, token_is_good(ledger, id, error), error);
}

bool token_find_hash(struct ledger *ledger, const char *id, struct digest *hash, struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    sqlite3_stmt *row = ledger_row(
        ledger, "SELECT current_state(state, line), expires_at, hash FROM tokens WHERE id = ?", CELLS(TEXT(id)));
    snprintf(hash->hex, sizeof hash->hex, "%s", row ? row_text(row, 2).data : "");
    return ledger_end(ledger, judge(row, error), error);
}

static bool fail_unknown(struct error *error)
{
    return fail(error, ERROR_NOT_FOUND, "there is no such token");
}

bool token_find(struct ledger *ledger, struct slice word, char *id, struct error *error)
{
    word = slice_trim(word);
    struct digest hash = digest_of(word);
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    sqlite3_stmt *row = ledger_row(
        ledger, "SELECT min(id), count(*) FROM tokens WHERE hash = ?2 OR (id >= ?1 AND id < ?1 || '~' AND ?1 <> '')",
        CELLS(SLICE(word), TEXT(hash.hex)));
    uint64_t count = row ? row_number(row, 1) : 0;
    snprintf(id, TOKEN_ID_LENGTH + 1, "%s", count ? row_text(row, 0).data : "");
    if (count != 1) {
        fail(error, ERROR_NOT_FOUND, "%s", count ? "more than one token's id starts so" : "there is no such token");
        error_set_hint(error, "see the ids with cloche token list");
    }
    return ledger_end(ledger, count == 1, error);
}

bool token_load(struct ledger *ledger, const char *id, struct token *token, struct error *error)
{
    *token = (struct token){0};
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    sqlite3_stmt *row =
        ledger_row(ledger, "SELECT line, expires_at, policy, path FROM tokens WHERE id = ?", CELLS(TEXT(id)));
    if (row) {
        snprintf(token->id, sizeof token->id, "%s", id);
        snprintf(token->line, sizeof token->line, "%s", row_text(row, 0).data);
        token->expires_at = row_number(row, 1);
    }
    bool loaded =
        row ? policy_read_ceiling(&token->policy, row_text(row, 2), row_text(row, 3), error) : fail_unknown(error);
    return ledger_end(ledger, loaded, error);
}

void token_free(struct token *token)
{
    policy_free(&token->policy);
}

static bool has_room_for_child(struct ledger *ledger, const struct token *parent, struct error *error)
{
    struct slice root = slice_first(slice_of(parent->line), TOKEN_ID_LENGTH + 1);
    if (text_count(slice_of(parent->line), '/') >= MAX_TOKEN_DEPTH)
        return fail(error, ERROR_DENIED, "tokens may nest %d deep at most", MAX_TOKEN_DEPTH);
    if (ledger_number(ledger, "SELECT count(*) FROM tokens WHERE " BENEATH " AND state = 'active'",
                      CELLS(SLICE(root))) < MAX_IN_TREE)
        return true;
    fail(error, ERROR_BUSY, "this token's tree already has %d tokens", MAX_IN_TREE);
    return with_hint(error, "revoke those that are done with, or give them a short expires_in");
}

static bool issue(struct ledger *ledger, const struct token *parent, const struct policy *policy, struct slice name,
                  uint64_t expires_at, struct buffer *answer, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    json_write_value(&text, yyjson_doc_get_root(policy->document));
    if (name.length > MAX_TOKEN_NAME)
        return fail(error, ERROR_INVALID_REQUEST, "a token's name may have %d bytes at most", MAX_TOKEN_NAME);
    if (!(!text.failed || fail_no_memory(error)) || !ledger_begin(ledger, LEDGER_DURABLE, error))
        return false;
    char secret[sizeof TOKEN_PREFIX + 64] = TOKEN_PREFIX;
    char id[TOKEN_ID_LENGTH + 1];
    char line[sizeof parent->line + sizeof id];
    random_hex(secret + strlen(TOKEN_PREFIX), sizeof secret - strlen(TOKEN_PREFIX));
    random_hex(id, sizeof id);
    snprintf(line, sizeof line, "%s%s/", parent ? parent->line : "", id);
    struct digest hash = digest_of(slice_of(secret));
    bool may_issue =
        ledger_has_room(ledger, text.length, error) &&
        (!parent || (token_is_good(ledger, parent->id, error) && has_room_for_child(ledger, parent, error)));
    if (may_issue)
        ledger_change(ledger, "INSERT INTO tokens VALUES (?, ?, ?, ?, 'active', ?, ?, ?, ?, ?)",
                      CELLS(TEXT(id), TEXT(hash.hex), TEXT(line), SLICE(name), NUMBER(ledger_now()), NUMBER(expires_at),
                            NUMBER(policy->wallet.daily_cap), SLICE(buffer_slice(&policy->path)),
                            SLICE(buffer_slice(&text))));
    bool issued = ledger_end(ledger, may_issue, error);
    if (issued) {
        buffer_format(answer, "{\"token\":\"%s\",\"token_id\":\"%s\",\"expires_at\":", secret, id);
        ledger_write_time(answer, expires_at);
        buffer_append_byte(answer, '}');
    }
    sodium_memzero(secret, sizeof secret);
    return issued;
}

bool token_create(struct ledger *ledger, const struct policy *policy, const char *name, uint64_t lifetime,
                  struct buffer *answer, struct error *error)
{
    return issue(ledger, NULL, policy, slice_of(name), ledger_now() + lifetime / MILLISECOND, answer, error);
}

static bool read_expiry(const struct token *parent, yyjson_val *value, uint64_t *expires_at, struct error *error)
{
    uint64_t lifetime = 0;
    *expires_at = parent->expires_at;
    if (!value || yyjson_is_null(value))
        return true;
    if (!units_parse_duration(json_text(value), &lifetime) || lifetime == 0)
        return fail(error, ERROR_INVALID_REQUEST, "expires_in must be a time with its unit, such as \"1h\"");
    *expires_at = ledger_now() + lifetime / MILLISECOND;
    if (*expires_at <= parent->expires_at)
        return true;
    fail(error, ERROR_DENIED, "a child token cannot outlast its parent");
    return with_hint(error, "leave out expires_in to have it expire with the parent");
}

/* The policy's keys, from the top level or from under "policy". */
static yyjson_doc *gather_keys(yyjson_val *body, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    yyjson_val *nested = yyjson_obj_get(body, "policy");
    yyjson_val *name = yyjson_obj_get(body, "name");
    if (!yyjson_is_obj(body) || (nested && !yyjson_is_obj(nested) && !yyjson_is_null(nested)) ||
        (name && !yyjson_is_str(name) && !yyjson_is_null(name))) {
        fail(error, ERROR_INVALID_REQUEST, "a child token is a JSON object of policy keys, with any name as a string");
        error_set_hint(error, "write it as {\"timeout\": \"5s\", \"tools\": [\"search\"], \"expires_in\": \"1h\"}");
        return NULL;
    }
    buffer_append_byte(&text, '{');
    for (int is_nested = 0; is_nested <= 1; is_nested++) {
        yyjson_obj_iter members = yyjson_obj_iter_with(is_nested ? nested : body);
        for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
            struct slice word = json_text(key);
            if (!is_nested && (slice_is(word, "policy") || slice_is(word, "name") || slice_is(word, "expires_in")))
                continue;
            json_next(&text, NULL);
            json_write_string(&text, word);
            buffer_append_byte(&text, ':');
            json_write_value(&text, yyjson_obj_iter_get_val(key));
        }
    }
    buffer_append_byte(&text, '}');
    yyjson_doc *keys = json_parse(buffer_slice(&text), "the child token", error);
    /* This refuses a key that is given twice, which two readers could take differently. */
    if (keys && value_copy(yyjson_doc_get_root(keys), "the child token", &text, error) != VALUE_SOUND)
        json_free(&keys);
    return keys;
}

bool token_mint(struct ledger *ledger, const struct token *parent, struct slice body, struct buffer *answer,
                struct error *error)
{
    if (body.length > MAX_BODY_SIZE)
        return fail(error, ERROR_INVALID_REQUEST, "a child token's policy is larger than the limit of 64 KB");
    SCOPED_JSON yyjson_doc *document = json_parse(body.length ? body : slice_of("{}"), "the child token", error);
    yyjson_val *root = yyjson_doc_get_root(document);
    SCOPED_JSON yyjson_doc *keys = document ? gather_keys(root, error) : NULL;
    SCOPED_BUFFER struct buffer text = {0};
    __attribute__((cleanup(policy_free))) struct policy policy = {0};
    uint64_t expires_at = 0;
    return keys && read_expiry(parent, yyjson_obj_get(root, "expires_in"), &expires_at, error) &&
           ceiling_narrow(&parent->policy, yyjson_doc_get_root(keys), &text, error) &&
           policy_read_ceiling(&policy, buffer_slice(&text), buffer_slice(&parent->policy.path), error) &&
           issue(ledger, parent, &policy, json_member(root, "name"), expires_at, answer, error);
}

void token_apply_revocations(struct ledger *ledger)
{
    SCOPED_BUFFER struct buffer line = {0};
    for (struct slice rest = buffer_slice(&ledger->revocations.ids); rest.length; buffer_clear(&line)) {
        struct slice id = slice_split(&rest, '/');
        sqlite3_stmt *row = ledger_row(ledger, "SELECT line FROM tokens WHERE id = ?", CELLS(SLICE(id)));
        if (!row)
            continue;
        buffer_append(&line, row_text(row, 0));
        if (line.failed)
            break;
        ledger_change(ledger, "UPDATE tokens SET state = 'revoked' WHERE " BENEATH " AND state = 'active'",
                      CELLS(TEXT(line.data)));
        ledger_change(ledger,
                      "UPDATE approvals SET state = 'withdrawn' WHERE " BENEATH " AND state IN ('pending', 'approved')",
                      CELLS(TEXT(line.data)));
    }
    if (line.failed || ledger->revocations.ids.failed)
        fail_no_memory(&ledger->failure);
    ledger->has_applied_revocations = ledger->revocations.ids.length;
}

bool token_revoke(struct ledger *ledger, const struct token *caller, const char *id, uint64_t *count,
                  struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_DURABLE, error))
        return false;
    sqlite3_stmt *row = ledger_row(ledger, "SELECT line FROM tokens WHERE id = ?", CELLS(TEXT(id)));
    if (!row || (caller && !token_sees(caller, row_text(row, 0))))
        return ledger_end(ledger, fail_unknown(error), error);
    struct slice line = row_text(row, 0);
    *count =
        ledger_number(ledger, "SELECT count(*) FROM tokens WHERE " BENEATH " AND current_state(state, line) = 'active'",
                      CELLS(SLICE(line)));
    /* Either record is enough. The list needs no room on the disk, and the table has no limit. */
    bool is_listed =
        revocations_cover(&ledger->revocations, line) || revocations_add(&ledger->revocations, id, !caller);
    token_apply_revocations(ledger);
    return ledger_end(ledger, true, error) || is_listed;
}
