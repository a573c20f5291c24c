/* What can change a writable mount outside a call is in the ledger and the log, as a call is. That is a file that the
 * caller writes, and each of Cloche's own calls, in which whatever earlier calls left may run. */
#include "supervisor/lineage.h"

static bool can_change_host(const struct lineage *lineage)
{
    const struct grants *grants = &lineage->plan.grants;
    for (size_t i = 0; i < grants->mount_count; i++)
        if (grants->mounts[i].is_writable)
            return true;
    return false;
}

static void describe(struct buffer *out, const struct lineage *lineage, const char *kind, const struct errand *write)
{
    buffer_format(out, "{\"kind\":\"%s\",\"sandbox\":\"%s\"", kind, lineage->id);
    if (write) {
        json_put_text(out, "path", write->path);
        buffer_format(out, ",\"size\":%zu,\"sha256\":\"%s\"", write->data.length, digest_of(write->data).hex);
    }
    buffer_append_byte(out, '}');
}

bool operation_begin(struct operation *operation, const struct lineage *lineage, const char *kind,
                     const struct errand *write, struct error *error)
{
    *operation = (struct operation){.began = clock_now()};
    if (!can_change_host(lineage))
        return true;
    struct envelope named = {0};
    if (!job_name(&named, error))
        return false;
    memcpy(operation->run_id, named.run_id, sizeof operation->run_id);
    buffer_append_text(&operation->title, kind);
    if (write)
        buffer_format(&operation->title, " %.*s", (int)write->path.length, write->path.data);
    operation->lineage = lineage;
    if (!run_is_recorded(&(struct run_options){.policy = lineage->policy, .token = lineage->token}))
        return true;

    SCOPED_BUFFER struct buffer description = {0};
    struct record *record = &operation->record;
    describe(&description, lineage, kind, write);
    *record = (struct record){.token = lineage->token,
                              .request = digest_of(buffer_slice(&description)),
                              .source = digest_of((struct slice){"", 0}),
                              .policy = lineage->policy->digest};
    buffer_format(&record->opening, "\"operation\":%s", buffer_text(&description));
    return (!description.failed || fail_no_memory(error)) &&
           record_begin(lineage->supervisor->ledger, record, operation->run_id, error);
}

void operation_end(struct operation *operation, struct envelope *envelope)
{
    struct supervisor *supervisor = operation->lineage ? operation->lineage->supervisor : NULL;
    struct error unrecorded;
    if (supervisor) {
        memcpy(envelope->run_id, operation->run_id, sizeof envelope->run_id);
        envelope->duration = operation->lineage->plan.request.seeded ? 0 : clock_now() - operation->began;
        if (operation->record.has_begun && !record_end(supervisor->ledger, &operation->record, envelope, &unrecorded))
            outcome_fail(&envelope->outcome, &unrecorded);
        run_log_add(supervisor->log, envelope, NULL, buffer_slice(&operation->title));
    }
    record_free(&operation->record);
    buffer_free(&operation->title);
}
