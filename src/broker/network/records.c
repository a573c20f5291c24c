#include "broker/network/records.h"

#include <inttypes.h>
#include <stdio.h>

#include "model/request/purity.h"

#define MOST_SHOWN_METHOD 32

struct records records_open(const struct buffer *collected)
{
    struct records records = {{.rest = buffer_slice(collected)}};
    records.unrecorded = frame_take_number(&records.rest);
    records.has_unrecorded_effect = frame_take_number(&records.rest) || collected->failed;
    return records;
}

/* The call's own error and clock stay as they are. */
static void add(struct host_call *call, const struct egress_record *record, const struct buffer *members)
{
    struct error own = call->error;
    uint64_t began = call->began;
    call->error = record->error;
    call->began = clock_now() - smaller(record->duration, clock_now());
    host_call_record(call, record->is_tcp ? "tcp" : "http", "url", record->url, buffer_slice(members));
    call->error = own;
    call->began = began;
}

bool records_take(struct records *records, struct host_call *call, struct error *trouble)
{
    SCOPED_BUFFER struct buffer members = {0};
    struct egress_record record;
    if (!records->rest.rest.length || !egress_record_take(&records->rest, &record))
        return false;
    if (!record.is_tcp)
        json_put_text(&members, "method", slice_first(record.method, MOST_SHOWN_METHOD));
    if (!record.is_tcp && record.status && !record.error.type)
        buffer_format(&members, ",\"status\":%" PRIu64, record.status);
    if (!record.error.type || record.was_sent)
        buffer_format(&members, "%s\"sent\":%" PRIu64 ",\"received\":%" PRIu64 "%s", members.length ? "," : "",
                      record.sent, record.received, record.is_open ? ",\"open\":true" : "");
    call->has_sent |= record.was_sent;
    call->had_effect |= record.has_effect;
    add(call, &record, &members);
    *trouble = record.error;
    return true;
}

static void explain(const struct destination *refused, const char *host, const char *place, bool is_task,
                    struct error *error)
{
    char what[MAX_HOST_LENGTH + 128];
    if (refused->number == REFUSAL_UNSEEN) {
        fail(error, ERROR_DENIED,
             "a connection was refused: the kernel does not let the sandbox's init see its address");
        error_set_hint(error, "let a process read its children's memory: kernel.yama.ptrace_scope must be below 3");
        return;
    }
    snprintf(what, sizeof what, "the %s %s%s", refused->port ? "connection to" : "lookup of", place,
             refused->number == REFUSAL_UNSERVED ? ", on which nothing in the sandbox listens," : "");
    host_refuse(what, host, refused->port, is_task, error);
}

bool records_take_refusal(struct slice payload, bool is_task, struct host_call *call, struct error *trouble,
                          bool *is_slight)
{
    struct destination refused;
    struct egress_record record = {.is_tcp = true};
    char host[MAX_HOST_LENGTH + 1] = "";
    char place[MAX_HOST_LENGTH + 16];
    if (!destination_read(&(struct frame){FRAME_REFUSED, payload}, &refused) || refused.number >= REFUSAL_KIND_COUNT ||
        (refused.number != REFUSAL_UNSEEN && !host_copy(refused.host, host)))
        return false;
    snprintf(place, sizeof place, refused.port ? "%s:%u" : "%s", host, refused.port);
    explain(&refused, host, place, is_task, &record.error);
    if (call->broker->request->pure) {
        fail(&record.error, ERROR_DENIED, "pure code cannot use the network: %s", place);
        error_set_hint(&record.error, PURE_HINT);
    }
    record.url = slice_of(place);
    add(call, &record, &(struct buffer){0});
    *trouble = record.error;
    *is_slight = refused.number == REFUSAL_UNSERVED;
    return true;
}
