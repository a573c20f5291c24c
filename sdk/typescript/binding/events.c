/* Hands events to JavaScript, on its thread, as listener(kind, job, text, detail, extra, policy). */
#include "binding.h"

/* More than this is lent to JavaScript, since a copy would hold up its thread. */
#define MAX_COPIED MEGABYTE

enum {
    KIND,
    JOB,
    TEXT,
    DETAIL,
    EXTRA,
    POLICY,
    ARGUMENT_COUNT
};

struct loan {
    __typeof__(cloche_envelope_free) *free;
    cloche_envelope *envelope;
};

static void drop_loan(napi_env env, void *data, void *hint)
{
    (void)env, (void)data;
    struct loan *loan = hint;
    loan->free(loan->envelope);
    free(loan);
}

static void drop_handle(napi_env env, void *data, void *hint)
{
    (void)env, (void)hint;
    handle_release(*(struct handle **)data);
    free(data);
}

static void drop_event(napi_env env, void *data, void *hint)
{
    (void)env, (void)hint;
    event_free(data);
}

static bool give_data(napi_env env, struct job *job, napi_value *value)
{
    size_t length = 0;
    const void *data = job->host->library.envelope_data(job->envelope, &length);
    struct loan *loan = length > MAX_COPIED ? malloc(sizeof *loan) : NULL;
    if (loan) {
        *loan = (struct loan){job->host->library.envelope_free, job->envelope};
        napi_status status = napi_create_external_buffer(env, length, (void *)data, drop_loan, loan, value);
        /* Node may have taken the loan even if it then failed. Only this refusal is known to come first. */
        if (status != napi_no_external_buffers_allowed) {
            job->envelope = NULL;
            return status == napi_ok;
        }
        free(loan);
    }
    return napi_create_buffer_copy(env, length, length ? data : "", NULL, value) == napi_ok;
}

/* The value points to a slot, which release() can empty before the value is collected. */
static bool give_handle(napi_env env, struct job *job, napi_value *arguments)
{
    if (job->own.sandbox)
        napi_create_string_utf8(env, job->host->library.sandbox_id(job->own.sandbox), NAPI_AUTO_LENGTH,
                                &arguments[EXTRA]);
    struct handle **slot = (struct handle **)calloc(1, sizeof *slot);
    if (slot && (*slot = handle_adopt(job)) &&
        napi_create_external(env, (void *)slot, drop_handle, NULL, &arguments[DETAIL]) == napi_ok)
        return true;
    if (slot)
        drop_handle(env, (void *)slot, NULL);
    return false;
}

/* Without an envelope there is no text, and the detail is what is wrong with the policy, if that is why. */
static void describe_end(napi_env env, struct job *job, napi_value *arguments)
{
    if (job->policy_error)
        napi_create_string_utf8(env, job->policy_error, NAPI_AUTO_LENGTH, &arguments[DETAIL]);
    if (!job->envelope)
        return;
    size_t length = 0;
    const char *json = job->host->library.envelope_json(job->envelope, &length);
    napi_value text = NULL;
    if (napi_create_string_utf8(env, json, length, &text) != napi_ok)
        return;
    bool has_made = job->own.sandbox || job->own.snapshot || job->own.file || job->own.watch;
    bool has_read = job->operation == READ_FILE || job->operation == FILE_READ || job->operation == PROCESS_READ;
    if (has_made ? give_handle(env, job, arguments) : !has_read || give_data(env, job, &arguments[DETAIL]))
        arguments[TEXT] = text;
}

static void finish(napi_env env, struct job *job, napi_value *arguments)
{
    struct host *host = job->host;
    describe_end(env, job, arguments);
    if (job->data_owner)
        napi_delete_reference(env, job->data_owner);
    if (job->operation != FREE && --host->awaited == 0)
        napi_unref_threadsafe_function(env, host->events);
    job_free(job);
}

void events_deliver(napi_env env, napi_value listener, void *context, void *data)
{
    struct event *event = data;
    napi_value nothing = NULL;
    /* Without `env`, the host may be gone too. */
    if (!env || !((struct host *)context)->runtime || napi_get_undefined(env, &nothing) != napi_ok) {
        event_free(event);
        return;
    }
    napi_value arguments[ARGUMENT_COUNT] = {nothing, nothing, nothing, nothing, nothing, nothing};
    napi_create_uint32(env, event->kind, &arguments[KIND]);
    napi_create_int64(env, event->job ? event->job->id : event->job_id, &arguments[JOB]);
    if (event->job) {
        finish(env, event->job, arguments);
    } else {
        napi_create_string_utf8(env, event->text, event->length, &arguments[TEXT]);
        napi_create_int64(env, (int64_t)event->index, &arguments[DETAIL]);
        napi_create_int64(env, event->policy_id, &arguments[POLICY]);
    }
    if (event->kind == EVENT_OUTPUT)
        napi_create_int64(env, (int64_t)(sizeof *event + event->length), &arguments[EXTRA]);
    if (event->kind != EVENT_TOOL || napi_create_external(env, event, drop_event, NULL, &arguments[EXTRA]) != napi_ok)
        event_free(event);
    napi_call_function(env, nothing, listener, ARGUMENT_COUNT, arguments, NULL);
}
