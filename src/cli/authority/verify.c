#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "authority/audit.h"
#include "authority/receipt_archive.h"
#include "authority/run_entry.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"

#define MAX_FILE_SIZE (2 * GIGABYTE)

static const char usage[] =
    "Usage: cloche verify [FLAGS] [FILE | - | RUN_ID]\n\n"
    "Checks receipts, offline: those in a file, or one run's, or with neither all in the ledger.\n"
    "Where there are several, it checks that none is missing between them.\n"
    "Exit status: 0 if they hold, 1 if not.\n";

static const char examples[] = "  cloche verify\n"
                               "  cloche verify --export > receipts.jsonl; cloche verify --show-key > key.json\n"
                               "  cloche verify receipt.json --key key.json --envelope envelope.json\n";

struct verifying {
    struct ledger *ledger;
    struct command_line *line;
    const char *key;
    const char *envelope;
    const char *export;
    const char *show_key;
    const char *json;
    struct audit audit;
    uint64_t archived;
};

static bool read_text(struct verifying *verifying, const char *path, struct buffer *text, struct error *error)
{
    return command_line_read_text(verifying->line, path, MAX_FILE_SIZE, text, error);
}

/* A key that came with the receipts would prove nothing, so it is the ledger's or one that is named. */
static bool find_key(struct verifying *verifying, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    struct error unread;
    if (signature_key_id(slice_of(verifying->key)).hex[0])
        buffer_append_text(&text, verifying->key);
    else if (!(verifying->key ? read_text(verifying, verifying->key, &text, error)
                              : run_entry_write_key(verifying->ledger, &text, error)))
        return false;
    SCOPED_JSON yyjson_doc *document = json_parse(buffer_slice(&text), "the key", &unread);
    yyjson_val *value = yyjson_obj_get(yyjson_doc_get_root(document), "keyval");
    struct slice key = value ? json_member(value, "public") : slice_trim(buffer_slice(&text));
    snprintf(verifying->audit.key.hex, sizeof verifying->audit.key.hex, "%.*s", SHOWN(key));
    if (signature_key_id(key).hex[0])
        return true;
    fail(error, ERROR_INVALID_REQUEST, "%s is not a supervisor's public key", verifying->key);
    return with_hint(error, "get it from cloche verify --show-key, or from GET /v1/key");
}

static bool take(struct verifying *verifying, yyjson_val *receipt, struct error *error)
{
    if (audit_take(&verifying->audit, receipt, error))
        return true;
    struct error cause = *error;
    fail(error, cause.type, "receipt %zu: %s", audit_count(&verifying->audit) + 1, cause.message);
    return with_hint(error, "%s", cause.hint);
}

/* One receipt, one a line, or an array; compact or indented. */
static bool take_text(struct verifying *verifying, struct slice text, struct error *error)
{
    while ((text = slice_trim(text)).length) {
        SCOPED_JSON yyjson_doc *document = yyjson_read(text.data, text.length, YYJSON_READ_STOP_WHEN_DONE);
        yyjson_val *root = yyjson_doc_get_root(document);
        if (!document)
            return fail(error, ERROR_CONFLICT, "receipt %zu: it is not JSON, or is cut short",
                        audit_count(&verifying->audit) + 1);
        yyjson_arr_iter items = yyjson_arr_iter_with(root);
        for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
            if (!take(verifying, item, error))
                return false;
        if (!yyjson_is_arr(root) && !take(verifying, root, error))
            return false;
        text = slice_after(text, yyjson_doc_get_read_size(document));
    }
    return true;
}

static bool take_row(struct verifying *verifying, sqlite3_stmt *row, struct error *error)
{
    SCOPED_BUFFER struct buffer receipt = {0};
    signature_write_envelope(&receipt, RECEIPT_TYPE, row_text(row, 1), verifying->ledger->key_id, row_text(row, 2));
    buffer_append_byte(&receipt, '\n');
    if (verifying->export)
        return terminal_print(&receipt, error);
    if (!take_text(verifying, buffer_slice(&receipt), error))
        return false;
    return row_text(row, 3).length == 0 || audit_binds(&verifying->audit, "envelope", row_text(row, 3)) ||
           fail(error, ERROR_CONFLICT, "the ledger's envelope of the run %s has been changed", row_text(row, 4).data);
}

/* The ledger knows where each chain starts and ends, so a receipt that is missing there shows too. */
static bool check_ends(struct verifying *verifying, struct error *error)
{
    struct ledger *ledger = verifying->ledger;
    const struct link *link = audit_links(&verifying->audit);
    size_t left = audit_count(&verifying->audit);
    SCOPED_JSON yyjson_doc *checkpoint = NULL;
    if (!receipt_checkpoint_read(ledger, slice_of(verifying->audit.key.hex), &checkpoint, error) ||
        !receipt_checkpoint_check_files(ledger, checkpoint, &verifying->archived, error))
        return false;
    for (sqlite3_stmt *row = ledger_row(ledger, "SELECT name, sequence, head FROM chains ORDER BY name", NULL); row;
         row = ledger_next(ledger, row)) {
        struct chain_link archived = receipt_checkpoint_link(checkpoint, row_text(row, 0).data);
        struct chain_link last = archived;
        size_t length = 0;
        for (; link && length < left && slice_is(row_text(row, 0), link[length].chain); length++)
            last = (struct chain_link){link[length].sequence, link[length].digest};
        if (!last.sequence || last.sequence != row_number(row, 1) || last.sequence < archived.sequence ||
            !slice_is(row_text(row, 2), last.head.hex) || (length && !audit_link_follows(link, &archived)))
            return fail(error, ERROR_CONFLICT, "a receipt is missing from one end of the chain %s",
                        row_text(row, 0).data);
        link += length;
        left -= length;
    }
    return left == 0 || fail(error, ERROR_CONFLICT, "the ledger has lost the end of the chain %s", link->chain);
}

static bool take_rows(struct verifying *verifying, const char *start, struct error *error)
{
    struct ledger *ledger = verifying->ledger;
    size_t count = 0;
    sqlite3_stmt *row =
        start ? ledger_row(
                    ledger,
                    "SELECT serial, statement, signature, body, run_id FROM runs LEFT JOIN envelopes USING (serial)"
                    " WHERE run_id >= ?1 AND run_id < ?1 || '~'",
                    CELLS(TEXT(start)))
              : ledger_row(
                    ledger,
                    "SELECT serial, statement, signature, body, run_id FROM runs LEFT JOIN envelopes USING (serial)"
                    " ORDER BY serial",
                    NULL);
    for (; row && (!start || count == 0); row = ledger_next(ledger, row), count++)
        if (!take_row(verifying, row, error))
            return false;
    if (start && (row || count == 0)) {
        fail(error, ERROR_INVALID_REQUEST, "%s is %s", start,
             row ? "the start of more than one run's id" : "neither a file nor a run that has a receipt");
        return with_hint(
            error, "a run has a receipt if it had a token, a wallet or a gate; pruned ones are in the folder receipts");
    }
    return start || verifying->export || (audit_chains(&verifying->audit, error) && check_ends(verifying, error));
}

static bool gather(struct verifying *verifying, struct error *error)
{
    const char *operand = verifying->line->operand;
    SCOPED_BUFFER struct buffer text = {0};
    bool is_file = operand && (!text_is_made_of(slice_of(operand), "") || access(operand, F_OK) == 0);
    if (is_file && verifying->export)
        return fail(error, ERROR_INVALID_REQUEST, "--export takes a run's id, or nothing, and not a file");
    if (!is_file)
        return run_entry_tidy(verifying->ledger, error) && ledger_begin(verifying->ledger, LEDGER_READ, error) &&
               ledger_end(verifying->ledger, take_rows(verifying, operand, error), error);
    return read_text(verifying, operand, &text, error) && take_text(verifying, buffer_slice(&text), error) &&
           (audit_count(&verifying->audit) || fail(error, ERROR_CONFLICT, "%s holds no receipt", operand)) &&
           audit_chains(&verifying->audit, error);
}

static bool check_envelope(struct verifying *verifying, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    if (!verifying->envelope)
        return true;
    if (audit_count(&verifying->audit) != 1)
        return fail(error, ERROR_INVALID_REQUEST, "--envelope goes with one receipt");
    if (!read_text(verifying, verifying->envelope, &text, error))
        return false;
    if (audit_binds(&verifying->audit, "envelope", slice_trim(buffer_slice(&text))))
        return true;
    fail(error, ERROR_CONFLICT, "%s is not the envelope that the receipt binds", verifying->envelope);
    return with_hint(error, "the receipt binds the supervisor's very bytes, so the file must not be reformatted");
}

static void describe_run(struct buffer *out, yyjson_val *predicate)
{
    buffer_format(out, "run %s: %s, teardown %s\n", json_member(predicate, "run_id").data,
                  json_member(predicate, "outcome").data,
                  json_member(yyjson_obj_get(predicate, "teardown"), "state").length
                      ? json_member(yyjson_obj_get(predicate, "teardown"), "state").data
                      : "not seen");
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_obj_get(predicate, "approvals"));
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        buffer_format(out, "%s %.12s: %s%s%s\n", json_member(item, "kind").data, json_member(item, "id").data,
                      slice_is(json_member(item, "state"), "used") ? "approved" : json_member(item, "state").data,
                      json_member(item, "approver").length ? " by " : "", json_member(item, "approver").data);
}

static void describe(struct buffer *out, const struct verifying *verifying)
{
    const struct audit *audit = &verifying->audit;
    const struct link *links = audit_links(audit);
    size_t count = audit_count(audit);
    buffer_format(out, verifying->json ? "{\"verified\":true,\"receipts\":%zu,\"chains\":[" : "verified: %zu", count);
    buffer_append_text(out, verifying->json ? "" : count == 1 ? " receipt\n" : " receipts\n");
    if (verifying->archived && !verifying->json)
        buffer_format(out, "archived: %" PRIu64 " before those, under a signed checkpoint\n", verifying->archived);
    for (size_t first = 0, last = 0; last < count; last++) {
        if (last + 1 < count && strcmp(links[last].chain, links[last + 1].chain) == 0)
            continue;
        if (verifying->json)
            json_next(out, NULL);
        buffer_format(out,
                      verifying->json ? "{\"name\":\"%s\",\"first\":%" PRIu64 ",\"last\":%" PRIu64 ",\"head\":\"%s\"}"
                                      : "chain %s: %" PRIu64 " to %" PRIu64 ", ending in %s\n",
                      links[last].chain, links[first].sequence, links[last].sequence, links[last].digest.hex);
        first = last + 1;
    }
    if (verifying->json) {
        buffer_format(out, "],\"archived\":%" PRIu64 ",\"statement\":", verifying->archived);
        json_write_value(out, count == 1 ? yyjson_doc_get_root(audit->statement) : NULL);
        buffer_append_text(out, "}\n");
    } else if (count == 1) {
        describe_run(out, audit_predicate(audit));
    }
}

static int verify(struct verifying *verifying)
{
    SCOPED_BUFFER struct buffer out = {0};
    struct error error = {0};
    bool holds = verifying->show_key
                     ? run_entry_write_key(verifying->ledger, &out, &error)
                     : find_key(verifying, &error) && gather(verifying, &error) && check_envelope(verifying, &error);
    if (!holds && error.type != ERROR_CONFLICT)
        return terminal_fail(&error);
    if (verifying->show_key) {
        buffer_append_byte(&out, '\n');
    } else if (holds && !verifying->export) {
        describe(&out, verifying);
    } else if (!holds && verifying->json) {
        buffer_append_text(&out, "{\"verified\":false");
        json_put_text(&out, "message", slice_of(error.message));
        buffer_append_text(&out, "}\n");
    } else if (!holds) {
        terminal_fail(&error);
    }
    return terminal_print(&out, &error) ? !holds : terminal_fail(&error);
}

int verify_verb(struct supervisor *supervisor, char **words, int cancel)
{
    struct verifying verifying = {supervisor->ledger};
    const struct option options[] = {
        {"--key", "FILE", "the supervisor's public key, or its hex (this ledger's)", &verifying.key},
        {"--envelope", "FILE", "also check that the one receipt binds this envelope", &verifying.envelope},
        {"--export", NULL, "only print the ledger's receipts, or that run's, one a line", &verifying.export},
        {"--show-key", NULL, "only print this ledger's public key", &verifying.show_key},
        {"--json", NULL, "print JSON", &verifying.json},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"verify", options, cancel,
                                                                            .takes_no_request = true};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    verifying.line = &line;
    int status = parsed ? verify(&verifying) : terminal_fail(&error);
    audit_free(&verifying.audit);
    return status;
}
