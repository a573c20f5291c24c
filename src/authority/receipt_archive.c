#include "authority/receipt_archive.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#include "authority/audit.h"
#include "base/file.h"
#include "base/replacement.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/wait.h"
#include "model/units.h"

#define CHECKPOINT_TYPE "application/vnd.cloche.checkpoint+json"
#define CHECKPOINT_FILE "checkpoint.json"
/* Of one file, and so of what is read while others wait for the ledger. */
#define MOST_BYTES (32 * MEGABYTE)

struct batch {
    struct buffer lines;
    uint64_t count;
    uint64_t last_serial;
    struct audit audit;
    yyjson_doc *checkpoint; /* the one before */
};

static void batch_free(struct batch *batch)
{
    buffer_free(&batch->lines);
    audit_free(&batch->audit);
    json_free(&batch->checkpoint);
}

static int open_folder(const struct ledger *ledger, bool makes)
{
    SCOPED_BUFFER struct buffer path = {0};
    buffer_format(&path, "%s/receipts", ledger->home.data);
    if (makes)
        mkdir(buffer_text(&path), 0700);
    return open(buffer_text(&path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool receipt_checkpoint_read(const struct ledger *ledger, struct slice key, yyjson_doc **checkpoint,
                             struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_BUFFER struct buffer payload = {0};
    SCOPED_FD int folder = open_folder(ledger, false);
    SCOPED_FD int file = folder < 0 ? -1 : openat(folder, CHECKPOINT_FILE, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT || fail_errno(error, ERROR_UNAVAILABLE, "cannot read receipts/" CHECKPOINT_FILE);
    if (!file_read_from(file, CHECKPOINT_FILE, 256 * MEGABYTE, -1, &text, error))
        return false;
    SCOPED_JSON yyjson_doc *signed_form = json_parse(buffer_slice(&text), CHECKPOINT_FILE, error);
    if (!signature_open_envelope(yyjson_doc_get_root(signed_form), CHECKPOINT_TYPE, key, &payload))
        return fail(error, ERROR_CONFLICT, "the signature of receipts/" CHECKPOINT_FILE " does not hold");
    *checkpoint = json_parse(buffer_slice(&payload), CHECKPOINT_FILE, error);
    return slice_is(json_word(yyjson_obj_get(yyjson_doc_get_root(*checkpoint), "version")), "1") ||
           fail(error, ERROR_UNAVAILABLE, "receipts/" CHECKPOINT_FILE " is from a later version of Cloche");
}

static yyjson_val *part_of(yyjson_doc *checkpoint, const char *name)
{
    return yyjson_obj_get(yyjson_doc_get_root(checkpoint), name);
}

static uint64_t count_in(yyjson_val *object, const char *name)
{
    uint64_t count = 0;
    return units_parse_count(json_word(yyjson_obj_get(object, name)), &count) ? count : 0;
}

struct chain_link receipt_checkpoint_link(yyjson_doc *checkpoint, const char *chain)
{
    yyjson_val *entry = yyjson_obj_get(part_of(checkpoint, "chains"), chain);
    struct chain_link link = {count_in(entry, "sequence")};
    snprintf(link.head.hex, sizeof link.head.hex, "%s", entry ? json_member(entry, "head").data : "");
    return link;
}

bool receipt_checkpoint_check_files(const struct ledger *ledger, yyjson_doc *checkpoint, uint64_t *count,
                                    struct error *error)
{
    SCOPED_FD int folder = open_folder(ledger, false);
    yyjson_arr_iter files = yyjson_arr_iter_with(part_of(checkpoint, "files"));
    for (yyjson_val *file = NULL; (file = yyjson_arr_iter_next(&files));) {
        struct stat status;
        struct digest digest;
        const char *name = json_member(file, "name").data;
        *count += count_in(file, "receipts");
        if (fstatat(folder, name, &status, 0) == 0 &&
            (!tree_hash_file(folder, name, 0, (uint64_t)status.st_size, -1, &digest) ||
             !slice_is(json_member(file, "sha256"), digest.hex)))
            return fail(error, ERROR_CONFLICT, "the archived receipts in receipts/%s have been changed", name);
    }
    return true;
}

/* Times in ISO 8601 sort as text. The newest stays, so that the ledger never gives a serial number twice. */
static void read_rows(struct ledger *ledger, struct slice before, uint64_t after, struct batch *batch)
{
    for (sqlite3_stmt *row = ledger_row(ledger,
                                        "SELECT serial, statement, signature FROM runs"
                                        " WHERE serial > ? AND serial < (SELECT max(serial) FROM runs) ORDER BY serial",
                                        CELLS(NUMBER(after)));
         row && batch->lines.length < MOST_BYTES; row = ledger_next(ledger, row)) {
        SCOPED_JSON yyjson_doc *statement = yyjson_read(row_text(row, 1).data, row_text(row, 1).length, 0);
        struct slice ended = json_member(part_of(statement, "predicate"), "ended_at");
        if (ended.length && strncmp(ended.data, before.data, before.length) >= 0)
            break;
        signature_write_envelope(&batch->lines, RECEIPT_TYPE, row_text(row, 1), ledger->key_id, row_text(row, 2));
        buffer_append_byte(&batch->lines, '\n');
        batch->last_serial = row_number(row, 0);
        batch->count++;
    }
}

/* A checkpoint would otherwise vouch for a gap. Receipts that it covers already are left by a try that was killed. */
static bool check_batch(struct batch *batch, struct error *error)
{
    for (struct slice rest = buffer_slice(&batch->lines); rest.length;) {
        SCOPED_JSON yyjson_doc *receipt = json_parse(slice_split(&rest, '\n'), "a receipt", error);
        if (!receipt || !audit_take(&batch->audit, yyjson_doc_get_root(receipt), error))
            return false;
    }
    if (!audit_chains(&batch->audit, error))
        return false;
    const struct link *links = audit_links(&batch->audit);
    for (size_t i = 0; i < batch->count; i++) {
        struct chain_link last = receipt_checkpoint_link(batch->checkpoint, links[i].chain);
        if ((!i || strcmp(links[i].chain, links[i - 1].chain) != 0) && !audit_link_follows(&links[i], &last))
            return fail(error, ERROR_CONFLICT, "a receipt is missing from the start of the chain %s", links[i].chain);
    }
    return true;
}

static void write_chains(struct buffer *out, const struct batch *batch)
{
    SCOPED_BUFFER struct buffer advanced = {0};
    const struct link *links = audit_links(&batch->audit);
    for (const struct link *link = links; link < links + batch->count; link++) {
        if ((link + 1 < links + batch->count && strcmp(link->chain, link[1].chain) == 0) ||
            link->sequence <= receipt_checkpoint_link(batch->checkpoint, link->chain).sequence)
            continue;
        json_next(out, link->chain);
        buffer_format(out, "{\"sequence\":%" PRIu64 ",\"head\":\"%s\"}", link->sequence, link->digest.hex);
        buffer_format(&advanced, "%s ", link->chain);
    }
    yyjson_obj_iter earlier = yyjson_obj_iter_with(part_of(batch->checkpoint, "chains"));
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&earlier));) {
        if (!name_is_among(json_text(key), buffer_text(&advanced))) {
            json_next(out, yyjson_get_str(key));
            json_write_value(out, yyjson_obj_iter_get_val(key));
        }
    }
    out->failed |= advanced.failed;
}

static bool save_batch(const struct ledger *ledger, int folder, const struct batch *batch, struct error *error)
{
    SCOPED_BUFFER struct buffer payload = {0};
    SCOPED_BUFFER struct buffer out = {0};
    struct signature signature;
    char name[32];
    yyjson_arr_iter files = yyjson_arr_iter_with(part_of(batch->checkpoint, "files"));
    snprintf(name, sizeof name, "%06zu.jsonl", files.max + 1);
    buffer_format(&payload, "{\"version\":1,\"supervisor\":\"%s\",\"chains\":{", ledger->key_id);
    write_chains(&payload, batch);
    buffer_append_text(&payload, "},\"files\":[");
    for (yyjson_val *file = NULL; (file = yyjson_arr_iter_next(&files)); buffer_append_byte(&payload, ','))
        json_write_value(&payload, file);
    buffer_format(&payload, "{\"name\":\"%s\",\"receipts\":%" PRIu64 ",\"sha256\":\"%s\"}]}", name, batch->count,
                  digest_of(buffer_slice(&batch->lines)).hex);
    if (payload.failed || !signature_make(ledger->signing_key, CHECKPOINT_TYPE, buffer_slice(&payload), &signature))
        return fail_no_memory(error);
    signature_write_envelope(&out, CHECKPOINT_TYPE, buffer_slice(&payload), ledger->key_id, slice_of(signature.hex));
    buffer_append_byte(&out, '\n');
    return (!out.failed && replacement_write(folder, name, buffer_slice(&batch->lines), true) &&
            replacement_write(folder, CHECKPOINT_FILE, buffer_slice(&out), true)) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot write in %s/receipts", ledger->home.data);
}

static bool archive_batch(struct ledger *ledger, struct batch *batch, struct error *error)
{
    batch->audit.key = signature_public_key(ledger->signing_key);
    SCOPED_FD int folder = open_folder(ledger, true);
    if (folder < 0 || flock(folder, LOCK_EX) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot write in %s/receipts", ledger->home.data);
    if (!receipt_checkpoint_read(ledger, slice_of(batch->audit.key.hex), &batch->checkpoint, error) ||
        !check_batch(batch, error))
        return with_hint(error, "no receipt is archived until cloche verify passes");
    if (!save_batch(ledger, folder, batch, error) || !ledger_begin(ledger, LEDGER_WRITE, error))
        return false;
    ledger_change(ledger, "DELETE FROM envelopes WHERE serial <= ?", CELLS(NUMBER(batch->last_serial)));
    ledger_change(ledger, "DELETE FROM runs WHERE serial <= ?", CELLS(NUMBER(batch->last_serial)));
    return ledger_end(ledger, true, error);
}

bool receipts_archive(struct ledger *ledger, uint64_t time, bool only_counts, int cancel, uint64_t *count,
                      struct error *error)
{
    SCOPED_BUFFER struct buffer before = {0};
    ledger_write_time(&before, time);
    for (uint64_t after = 0; !wait_is_cancelled(cancel);) {
        __attribute__((cleanup(batch_free))) struct batch batch = {0};
        if ((before.failed && !fail_no_memory(error)) || !ledger_begin(ledger, LEDGER_READ, error))
            return false;
        read_rows(ledger, (struct slice){before.data + 1, before.length - 2}, after, &batch);
        if (!ledger_end(ledger, !batch.lines.failed || fail_no_memory(error), error) ||
            (batch.count && !only_counts && !archive_batch(ledger, &batch, error)))
            return false;
        if (!batch.count)
            return true;
        *count += batch.count;
        after = batch.last_serial;
    }
    return fail(error, ERROR_CANCELLED, "cancelled");
}
