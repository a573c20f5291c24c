#include "authority/receipt.h"

#include "ledger/ledger.h"

/* Each is small, but a server hashes thousands a second, which repays the processor's SHA instructions. */
static void start_hash(struct hasher *hasher, struct slice bytes)
{
    hasher_init(hasher, UINT64_MAX);
    hasher_add(hasher, bytes);
}

static void put_subject(struct buffer *out, const char *name, struct slice bytes)
{
    struct hasher hasher;
    start_hash(&hasher, bytes);
    json_next(out, NULL);
    buffer_format(out, "{\"name\":\"%s\",\"digest\":{\"sha256\":\"%s\"}}", name, hasher_finish(&hasher).hex);
}

static void put_list(struct buffer *out, const char *key, const struct buffer *items)
{
    json_next(out, key);
    buffer_append_byte(out, '[');
    buffer_append(out, buffer_slice(items));
    buffer_append_byte(out, ']');
}

void receipt_start(struct receipt *receipt, struct slice opening, const struct envelope *envelope, bool was_interrupted)
{
    const struct outcome *outcome = &envelope->outcome;
    struct buffer *out = &receipt->statement;
    receipt->run_id = slice_of(envelope->run_id);
    buffer_append_text(out, "{\"_type\":\"" STATEMENT_TYPE "\",\"subject\":[");
    put_subject(out, "envelope", buffer_slice(&envelope->written));
    put_subject(out, "result", outcome->result.length ? buffer_slice(&outcome->result) : slice_of("null"));
    buffer_append_text(out, "],\"predicateType\":\"" PREDICATE_TYPE "\",\"predicate\":{");
    buffer_append(out, opening);
    json_next(out, "ended_at");
    ledger_write_time(out, ledger_now());
    json_put_text(out, "outcome",
                  slice_of(was_interrupted                 ? "interrupted"
                           : envelope_is_success(envelope) ? "success"
                                                           : error_type_name(outcome->failure.type)));
    envelope_write_isolation(out, outcome->isolation);
    buffer_append_text(out, ",\"teardown\":{");
    json_put_text(out, "state", slice_of(teardown_name(outcome->teardown)));
    json_put_text(out, "evidence", slice_of(outcome->teardown == TEARDOWN_VERIFIED ? outcome->evidence : NULL));
    buffer_append_byte(out, '}');
    put_list(out, "host_requests", &envelope->host_requests);
    put_list(out, "denials", &envelope->denials);
    receipt->start_length = out->length;
    start_hash(&receipt->start_hash, buffer_slice(out));
}

void receipt_link(struct receipt *receipt, const struct buffer *approvals, const struct buffer *payments,
                  const char *key_id, struct slice chain, const struct chain_link *previous)
{
    struct buffer *out = &receipt->statement;
    buffer_truncate(out, receipt->start_length);
    receipt->link.sequence = previous->sequence + 1;
    put_list(out, "approvals", approvals);
    put_list(out, "payments", payments);
    json_put_text(out, "supervisor", slice_of(key_id));
    buffer_append_text(out, ",\"chain\":{\"sequence\":");
    buffer_append_number(out, receipt->link.sequence);
    json_put_text(out, "name", chain);
    json_put_text(out, "previous", slice_of(previous->sequence ? previous->head.hex : NULL));
    buffer_append_text(out, "}}}");
    struct hasher hasher = receipt->start_hash;
    hasher_add(&hasher, slice_after(buffer_slice(out), receipt->start_length));
    receipt->link.head = hasher_finish(&hasher);
}

bool receipt_sign(struct receipt *receipt, const uint8_t *secret_key)
{
    return !receipt->statement.failed &&
           signature_make(secret_key, RECEIPT_TYPE, buffer_slice(&receipt->statement), &receipt->signature);
}

void receipt_free(struct receipt *receipt)
{
    buffer_free(&receipt->statement);
}
