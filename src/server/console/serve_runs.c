/* The routes that show runs: from the ledger, with what the server has seen of those that have not ended. */
#include "authority/audit.h"
#include "authority/run_entry.h"
#include "ledger/store.h"
#include "model/units.h"
#include "server/console/routes.h"

#include <sqlite3.h>

#define MOST_RUNNING 200
#define MOST_ENDED 50
#define MAX_SHOWN_ENVELOPE (8 * MEGABYTE)

/* What the ledger has of a run. */
struct entry {
    uint64_t serial; /* 0 until it has ended */
    bool is_waiting;
    struct buffer token_name;
    struct buffer text; /* its statement, or the members of that which are known from the start */
    yyjson_doc *document;
    yyjson_val *predicate;
};

#define SCOPED_ENTRY __attribute__((cleanup(entry_free)))

#define ENDED "SELECT serial, 0, name, statement FROM runs LEFT JOIN tokens USING (line) WHERE "
#define RUNNING                                                                                                        \
    "SELECT 0, EXISTS (SELECT 1 FROM approvals WHERE run_id = running.run_id AND state = 'pending'), name,"            \
    " '{' || opening || '}' FROM running LEFT JOIN tokens USING (line) "

static void entry_free(struct entry *entry)
{
    buffer_free(&entry->token_name);
    buffer_free(&entry->text);
    json_free(&entry->document);
}

static void entry_copy(struct entry *entry, sqlite3_stmt *row)
{
    entry->serial = row_number(row, 0);
    entry->is_waiting = row_number(row, 1);
    buffer_append(&entry->token_name, row_text(row, 2));
    buffer_append(&entry->text, row_text(row, 3));
}

/* A damaged one is still listed, with nothing in it. */
static void entry_parse(struct entry *entry)
{
    struct error ignored;
    entry->document = json_parse(buffer_slice(&entry->text), "the run", &ignored);
    yyjson_val *root = yyjson_doc_get_root(entry->document);
    entry->predicate = entry->serial ? yyjson_obj_get(root, "predicate") : root;
}

static void put_value(struct buffer *out, const char *key, yyjson_val *value)
{
    json_next(out, key);
    json_write_value(out, value);
}

/* A list that was cut ends in a count of the rest. */
static uint64_t count_calls(yyjson_val *list)
{
    uint64_t more = 0;
    bool is_cut = units_parse_count(json_word(yyjson_obj_get(yyjson_arr_get_last(list), "count")), &more);
    return yyjson_arr_size(list) - is_cut + more;
}

/* It leaves the object open. `glimpse` is NULL if the server has not seen the run. */
static void write_summary(struct buffer *out, const struct entry *entry, const struct glimpse *glimpse)
{
    static const char *const members[] = {"run_id", "token_id", "started_at", "ended_at"};
    yyjson_val *predicate = entry->predicate;
    buffer_format(out, "{\"from_console\":%s", yyjson_obj_get(predicate, "from_console") ? "true" : "false");
    for (size_t i = 0; i < COUNT_OF(members); i++)
        put_value(out, members[i], yyjson_obj_get(predicate, members[i]));
    json_put_text(out, "token_name", buffer_slice(&entry->token_name));
    put_value(out, "plan_id", yyjson_obj_get(yyjson_obj_get(predicate, "plan"), "id"));
    put_value(out, "engine", yyjson_obj_get(yyjson_obj_get(predicate, "runtime"), "engine"));
    json_put_text(out, "state",
                  entry->serial ? json_member(predicate, "outcome")
                                : slice_of(entry->is_waiting ? "waiting" : "running"));
    if (!entry->serial && !glimpse) {
        buffer_append_text(out, ",\"host_calls\":null,\"refusals\":null");
        return;
    }
    json_next(out, "host_calls");
    buffer_append_number(out,
                         entry->serial ? count_calls(yyjson_obj_get(predicate, "host_requests")) : glimpse->host_calls);
    json_next(out, "refusals");
    buffer_append_number(out, entry->serial ? count_calls(yyjson_obj_get(predicate, "denials")) : glimpse->refusals);
}

static void list_entry(struct buffer *out, struct server *server, struct entry *entry)
{
    struct glimpse glimpse;
    entry_parse(entry);
    bool is_seen =
        !entry->serial && activity_glimpse(&server->activity, json_member(entry->predicate, "run_id"), false, &glimpse);
    json_next(out, NULL);
    write_summary(out, entry, is_seen ? &glimpse : NULL);
    buffer_append_byte(out, '}');
}

/* `*last` is the serial of the latest run that had ended by then. */
static bool list_running(struct buffer *out, struct server *server, uint64_t *last, struct error *error)
{
    struct ledger *ledger = server->supervisor->ledger;
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    *last = ledger_number(ledger, "SELECT max(serial) FROM runs", NULL);
    for (sqlite3_stmt *row =
             ledger_row(ledger, RUNNING "ORDER BY substr(opening, instr(opening, 'started_at')) DESC LIMIT ?",
                        CELLS(NUMBER(MOST_RUNNING)));
         row; row = ledger_next(ledger, row)) {
        SCOPED_ENTRY struct entry entry = {0};
        entry_copy(&entry, row);
        list_entry(out, server, &entry);
    }
    return ledger_end(ledger, true, error);
}

/* A statement may have megabytes, so each has a transaction of its own, and is parsed outside it. */
bool console_runs(struct exchange *exchange, struct error *error)
{
    struct ledger *ledger = exchange->server->supervisor->ledger;
    SCOPED_BUFFER struct buffer json = {0};
    uint64_t next = 0;
    buffer_append_text(&json, "{\"runs\":[");
    if (!list_running(&json, exchange->server, &next, error))
        return false;
    for (size_t count = 0; next && count < MOST_ENDED; count++) {
        SCOPED_ENTRY struct entry entry = {0};
        if (!ledger_begin(ledger, LEDGER_READ, error))
            return false;
        sqlite3_stmt *row = ledger_row(ledger, ENDED "serial <= ? ORDER BY serial DESC LIMIT 1", CELLS(NUMBER(next)));
        if (row)
            entry_copy(&entry, row);
        if (!ledger_end(ledger, true, error))
            return false;
        if (row)
            list_entry(&json, exchange->server, &entry);
        next = row ? entry.serial - 1 : 0;
    }
    buffer_append_text(&json, "]}");
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

static bool find_entry(struct ledger *ledger, struct slice id, struct entry *entry, struct buffer *envelope,
                       struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    sqlite3_stmt *row = ledger_row(ledger, ENDED "run_id = ?", CELLS(SLICE(id)));
    row = row ? row : ledger_row(ledger, RUNNING "WHERE run_id = ?", CELLS(SLICE(id)));
    if (row)
        entry_copy(entry, row);
    /* The totals give its size without reading it. The oldest that is kept has none before it. */
    sqlite3_stmt *kept =
        ledger_row(ledger,
                   "SELECT body FROM envelopes e WHERE serial = ?1 AND coalesce(running_total - (SELECT"
                   " running_total FROM envelopes WHERE serial < ?1 ORDER BY serial DESC LIMIT 1),"
                   " length(CAST(body AS BLOB))) <= ?2",
                   CELLS(NUMBER(entry->serial), NUMBER(MAX_SHOWN_ENVELOPE)));
    if (kept)
        buffer_append(envelope, row_text(kept, 0));
    return ledger_end(ledger, row || fail(error, ERROR_NOT_FOUND, "there is no such run"), error);
}

/* A log that is off, full or damaged only has fewer of them. */
static void read_logged_tasks(const struct run_log *log, struct slice id, struct glimpse *glimpse)
{
    static const char query[] =
        "WITH RECURSIVE tree (id) AS (SELECT ?1 UNION SELECT run_id FROM runs JOIN tree ON parent_id = id)"
        " SELECT run_id, parent_id, task_name, error_type, duration_ns FROM runs WHERE parent_id IN tree"
        " ORDER BY started_ms, serial";
    struct store store;
    struct error ignored;
    sqlite3_stmt *row = NULL;
    if (!log->is_enabled)
        return;
    database_enter();
    if (store_open(&store, &ignored) &&
        sqlite3_prepare_v2(store.database.connection, query, -1, &row, NULL) == SQLITE_OK &&
        sqlite3_bind_text(row, 1, id.data, (int)id.length, SQLITE_STATIC) == SQLITE_OK)
        while (sqlite3_step(row) == SQLITE_ROW)
            glimpse_add_task(glimpse, row_text(row, 0), row_text(row, 1), row_text(row, 2), row_text(row, 3),
                             row_number(row, 4));
    sqlite3_finalize(row);
    store_close(&store);
    database_leave();
}

static void put_items(struct buffer *out, const char *key, const struct buffer *items)
{
    json_next(out, key);
    buffer_format(out, "[%s]", buffer_text(items));
    out->failed |= items->failed;
}

/* The checks of cloche verify, but for the chain. */
static bool put_receipt(struct buffer *out, struct ledger *ledger, struct slice id, const struct entry *entry,
                        struct slice envelope, struct error *error)
{
    SCOPED_BUFFER struct buffer receipt = {0};
    if (!run_entry_find_receipt(ledger, NULL, id, &receipt, error))
        return false;
    __attribute__((cleanup(audit_free))) struct audit audit = {signature_public_key(ledger->signing_key)};
    struct error problem = {0};
    SCOPED_JSON yyjson_doc *document = json_parse(buffer_slice(&receipt), "the receipt", &problem);
    bool holds = document && audit_take(&audit, yyjson_doc_get_root(document), &problem) &&
                 (slice_equals(json_member(audit_predicate(&audit), "run_id"), id) ||
                  fail(&problem, ERROR_CONFLICT, "it is another run's")) &&
                 (!envelope.length || audit_binds(&audit, "envelope", envelope) ||
                  fail(&problem, ERROR_CONFLICT, "the envelope that is kept is not the one that it signs"));
    buffer_format(out, ",\"receipt\":{\"verified\":%s", holds ? "true" : "false");
    json_put_text(out, "problem", slice_of(holds ? NULL : problem.message));
    put_value(out, "dsse", yyjson_doc_get_root(document));
    put_value(out, "statement", yyjson_doc_get_root(entry->document));
    buffer_append_byte(out, '}');
    return true;
}

bool console_run(struct exchange *exchange, struct error *error)
{
    static const char *const lists[] = {"host_requests", "denials", "approvals", "payments"};
    struct server *server = exchange->server;
    struct slice id = exchange->parameters[0];
    SCOPED_ENTRY struct entry entry = {0};
    SCOPED_BUFFER struct buffer envelope = {0};
    SCOPED_BUFFER struct buffer json = {0};
    __attribute__((cleanup(glimpse_free))) struct glimpse glimpse = {0};
    if (!find_entry(server->supervisor->ledger, id, &entry, &envelope, error))
        return false;
    entry_parse(&entry);
    bool is_seen = activity_glimpse(&server->activity, id, true, &glimpse);
    if (!is_seen)
        read_logged_tasks(server->supervisor->log, id, &glimpse);
    write_summary(&json, &entry, is_seen ? &glimpse : NULL);
    put_items(&json, "tasks", &glimpse.tasks);
    if (!entry.serial) {
        put_items(&json, "host_requests", &glimpse.host_requests);
        put_items(&json, "denials", &glimpse.denials);
        buffer_append_text(&json, ",\"approvals\":[],\"payments\":[],\"envelope\":null,\"receipt\":null}");
        return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
    }
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        put_value(&json, lists[i], yyjson_obj_get(entry.predicate, lists[i]));
    json_next(&json, "envelope");
    buffer_append(&json, envelope.length ? buffer_slice(&envelope) : slice_of("null"));
    if (!put_receipt(&json, server->supervisor->ledger, id, &entry, buffer_slice(&envelope), error))
        return false;
    buffer_append_byte(&json, '}');
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}
