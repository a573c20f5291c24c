#include "authority/receipt.h"

#include "ledger/ledger.h"

static void put_subject(struct buffer *out, const char *name, struct slice bytes)
{
    json_next(out, NULL);
    buffer_format(out, "{\"name\":\"%s\",\"digest\":{\"sha256\":\"%s\"}}", name, digest_of(bytes).hex);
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
}

void receipt_finish(struct receipt *receipt, const char *key_id, struct slice chain, uint64_t sequence,
                    struct slice previous)
{
    struct buffer *out = &receipt->statement;
    json_put_text(out, "supervisor", slice_of(key_id));
    buffer_append_text(out, ",\"chain\":{\"sequence\":");
    buffer_append_number(out, sequence);
    json_put_text(out, "name", chain);
    json_put_text(out, "previous", previous);
    buffer_append_text(out, "}}}");
}

void receipt_free(struct receipt *receipt)
{
    buffer_free(&receipt->statement);
}
