#include "supervisor/sandbox/stray_traffic.h"

#include "base/thread.h"
#include "broker/network/records.h"
#include "supervisor/sandbox/call.h"
#include "supervisor/traffic.h"

static bool note_packages(struct call *call, struct error *error)
{
    SCOPED_LOCK(&call->sandbox->group->lock);
    return call_copy_packages(call, error);
}

void sandbox_file_stray_traffic(struct sandbox *sandbox, const struct buffer *collected)
{
    struct records records = records_open(collected);
    if (!records.rest.rest.length && !records.unrecorded)
        return;
    struct call call;
    struct error error = {0};
    __attribute__((cleanup(envelope_free))) struct envelope envelope = {0};
    call_begin(&call, sandbox, &(struct run_options){.cancel = -1}, false);
    bool is_read = call_read(&call, slice_of("{}"), &envelope, &error) && note_packages(&call, &error);
    call.spec.source.name = slice_of("connections between calls");
    call.run.entry.is_past = true;
    if (is_read)
        (void)run_record(&call.run, &envelope, &error);
    traffic_record(&(struct job){&call.run, .envelope = &envelope}, &(struct network_user){0}, collected);
    envelope_close_record(&envelope);
    sandbox_describe(sandbox, &envelope.outcome);
    envelope.outcome.teardown = TEARDOWN_PENDING;
    call_end(&call, &envelope, &error);
}

void sandbox_record_stray_traffic(struct sandbox *sandbox, uint64_t flags)
{
    SCOPED_BUFFER struct buffer collected = {0};
    if (flags || network_has_news(&sandbox->network))
        network_collect(&sandbox->network, EGRESS_SETTINGS, flags, &collected);
    sandbox_file_stray_traffic(sandbox, &collected);
}
