/* The routes that show what waits for a person, and decide it. */
#include <inttypes.h>
#include <sqlite3.h>

#include "authority/approval.h"
#include "model/units.h"
#include "server/console/plan_json.h"
#include "server/console/routes.h"

#define SCOPED_APPROVAL __attribute__((cleanup(approval_request_free)))

#define WAITING                                                                                                        \
    "SELECT a.id, iif(is_plan, 'plan', 'gate') AS kind, digest, t.id AS token_id, t.name AS token_name,"               \
    " r.id AS root_id, r.name AS root_name, run_id, asked_at, a.expires_at, substr(subject, 1, 4096) FROM approvals a" \
    " LEFT JOIN tokens t ON t.line = a.line LEFT JOIN tokens r ON r.id = substr(a.line, 1, 16) WHERE "

enum {
    ASKED_AT = 8,
    EXPIRES_AT,
    SUBJECT_START
};

static struct ledger *ledger_of(const struct exchange *exchange)
{
    return exchange->server->supervisor->ledger;
}

/* A subject may have 2 MB, and the list is asked for each second. So only its start is read, which Cloche wrote: a
 * gate's tool comes before its arguments, and a plan's language after only its id, inside which a quote is escaped. */
static struct slice find_word(struct slice start, const char *opening)
{
    const char *found = memmem(start.data, start.length, opening, strlen(opening));
    struct slice rest = slice_after(start, found ? (size_t)(found - start.data) + strlen(opening) : start.length);
    return slice_has(rest, '"') ? slice_split(&rest, '"') : (struct slice){0};
}

/* It leaves the object open. */
static void write_waiting(struct buffer *out, sqlite3_stmt *row)
{
    bool is_plan = slice_is(row_text(row, 1), "plan");
    struct slice word = find_word(row_text(row, SUBJECT_START), is_plan ? ",\"language\":\"" : ",\"tool\":\"");
    buffer_append_byte(out, '{');
    for (int column = 0; column < ASKED_AT; column++)
        json_put_text(out, sqlite3_column_name(row, column), row_text(row, column));
    for (int column = ASKED_AT; column <= EXPIRES_AT; column++) {
        json_next(out, sqlite3_column_name(row, column));
        ledger_write_time(out, row_number(row, column));
    }
    json_put_text(out, "tool", is_plan ? (struct slice){0} : word);
    json_put_text(out, "language", is_plan ? word : (struct slice){0});
}

bool console_approvals(struct exchange *exchange, struct error *error)
{
    struct ledger *ledger = ledger_of(exchange);
    SCOPED_BUFFER struct buffer json = {0};
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    buffer_append_text(&json, "{\"approvals\":[");
    for (sqlite3_stmt *row = ledger_row(ledger,
                                        WAITING "a.state IN ('pending', 'approved') AND a.state = 'pending' AND"
                                                " a.expires_at > ? ORDER BY asked_at, +a.rowid",
                                        CELLS(NUMBER(ledger_now())));
         row; row = ledger_next(ledger, row)) {
        json_next(&json, NULL);
        write_waiting(&json, row);
        buffer_append_byte(&json, '}');
    }
    buffer_append_text(&json, "]}");
    return ledger_end(ledger, true, error) && exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

static bool find(const struct exchange *exchange, struct approval_request *approval, struct error *error)
{
    return approval_find(ledger_of(exchange), NULL, exchange->parameters[0], approval, error) ||
           (error->type == ERROR_NOT_FOUND && fail(error, ERROR_NOT_FOUND, "there is no such plan or call"));
}

/* Each argument is JSON text, since a page would round its numbers. */
static void write_gate(struct buffer *out, yyjson_val *subject)
{
    buffer_append_byte(out, '{');
    json_put_text(out, "tool", json_member(subject, "tool"));
    json_put_text(out, "run_id", json_member(subject, "run_id"));
    buffer_append_text(out, ",\"arguments\":[");
    yyjson_obj_iter arguments = yyjson_obj_iter_with(yyjson_obj_get(subject, "arguments"));
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&arguments));) {
        json_next(out, NULL);
        buffer_append_text(out, "{\"name\":");
        json_write_value(out, key);
        json_put_as_text(out, "json", yyjson_obj_iter_get_val(key));
        buffer_append_byte(out, '}');
    }
    buffer_append_text(out, "],\"payment\":");
    json_write_value(out, yyjson_obj_get(subject, "payment"));
    buffer_append_byte(out, '}');
}

static bool write_asker(struct buffer *out, struct ledger *ledger, const struct approval_request *approval,
                        struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    sqlite3_stmt *row =
        ledger_row(ledger, WAITING "a.id = ? AND digest = ?", CELLS(TEXT(approval->id), TEXT(approval->digest.hex)));
    if (row)
        write_waiting(out, row);
    return ledger_end(ledger, row || fail(error, ERROR_CONFLICT, "%.12s has changed in the ledger", approval->id),
                      error);
}

bool console_approval(struct exchange *exchange, struct error *error)
{
    SCOPED_APPROVAL struct approval_request approval = {0};
    SCOPED_BUFFER struct buffer json = {0};
    if (!find(exchange, &approval, error) || !write_asker(&json, ledger_of(exchange), &approval, error))
        return false;
    SCOPED_JSON yyjson_doc *subject = json_parse(buffer_slice(&approval.subject), "the request", error);
    if (!subject)
        return false;
    buffer_format(&json, ",\"state\":\"%s\",%s", approval.state,
                  approval.is_plan ? "\"gate\":null,\"plan\":" : "\"plan\":null,\"gate\":");
    if (!approval.is_plan)
        write_gate(&json, yyjson_doc_get_root(subject));
    else if (!plan_json_write(&json, yyjson_doc_get_root(subject), exchange->peer->cancel, error))
        return false;
    buffer_append_byte(&json, '}');
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

/* The page says what it showed, so that nothing else is signed. */
static bool find_shown(const struct exchange *exchange, yyjson_val *body, struct approval_request *approval,
                       struct error *error)
{
    return body && find(exchange, approval, error) &&
           (slice_is(json_member(body, "digest"), approval->digest.hex) ||
            fail(error, ERROR_CONFLICT, "that is not the digest of %.12s: look at it again", approval->id));
}

bool console_approval_challenge(struct exchange *exchange, struct error *error)
{
    SCOPED_APPROVAL struct approval_request approval = {0};
    SCOPED_BUFFER struct buffer challenge = {0};
    SCOPED_BUFFER struct buffer json = {0};
    SCOPED_JSON yyjson_doc *body = console_read_body(exchange, error);
    uint64_t good_until = 0;
    if (!find_shown(exchange, yyjson_doc_get_root(body), &approval, error) ||
        !approval_challenge(ledger_of(exchange), &approval, &good_until, &challenge, error))
        return false;
    buffer_format(&json, "{\"good_until\":%" PRIu64, good_until);
    if (!console_put_request_options(exchange, slice_of(exchange->sign_in->origin), &challenge, &json, error))
        return false;
    buffer_append_byte(&json, '}');
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

bool console_approve(struct exchange *exchange, struct error *error)
{
    SCOPED_APPROVAL struct approval_request approval = {0};
    __attribute__((cleanup(assertion_free))) struct assertion assertion = {0};
    SCOPED_JSON yyjson_doc *document = console_read_body(exchange, error);
    yyjson_val *body = yyjson_doc_get_root(document);
    uint64_t good_until = 0;
    return find_shown(exchange, body, &approval, error) &&
           (units_parse_count(json_word(yyjson_obj_get(body, "good_until")), &good_until) ||
            fail(error, ERROR_INVALID_REQUEST, "good_until must be the number that came with the challenge")) &&
           assertion_read(&assertion, yyjson_obj_get(body, "credential"), slice_of(exchange->sign_in->origin), error) &&
           approval_accept(ledger_of(exchange), &approval, good_until, &assertion, error) &&
           exchange_answer(exchange, HTTP_STATUS_OK, "application/json", slice_of("{\"state\":\"approved\"}"));
}

bool console_deny(struct exchange *exchange, struct error *error)
{
    SCOPED_APPROVAL struct approval_request approval = {0};
    return find(exchange, &approval, error) && approval_decide(ledger_of(exchange), &approval, NULL, error) &&
           exchange_answer(exchange, HTTP_STATUS_OK, "application/json", slice_of("{\"state\":\"denied\"}"));
}
