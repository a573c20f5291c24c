/* include/cloche.h, over the supervisor. */
#include <sys/eventfd.h>

#include "api_types.h"
#include "confine/process.h"
#include "supervisor/policy_file.h"

struct cloche_policy {
    struct policy policy;
    struct buffer error;
};

const char *cloche_version(void)
{
    return CLOCHE_VERSION;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, process_drop_lifelines);
}

cloche_runtime *cloche_runtime_new(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    cloche_runtime *runtime = malloc(sizeof *runtime);
    if (!runtime || !supervisor_open(&runtime->supervisor)) {
        free(runtime);
        return NULL;
    }
    runtime->supervisor.audience = AUDIENCE_PROGRAM;
    return runtime;
}

void cloche_runtime_free(cloche_runtime *runtime)
{
    if (runtime)
        supervisor_close(&runtime->supervisor);
    free(runtime);
}

cloche_policy *cloche_policy_new(void)
{
    return calloc(1, sizeof(cloche_policy));
}

static bool keep_error(cloche_policy *policy, const struct error *error)
{
    buffer_clear(&policy->error);
    buffer_format(&policy->error, "%s%s%s", error->message, error->hint[0] ? "\nhint: " : "", error->hint);
    return false;
}

bool cloche_policy_load(cloche_policy *policy, const char *path)
{
    struct error error = {0};
    if (policy->policy.document || policy->policy.tool_count) {
        fail(&error, ERROR_INVALID_REQUEST, "a policy file must be loaded first, and only once");
        return keep_error(policy, &error);
    }
    if (policy_load(&policy->policy, path, false, &error))
        return true;
    policy_free(&policy->policy);
    return keep_error(policy, &error);
}

bool cloche_policy_add_tool(cloche_policy *policy, const char *name, const char *settings, cloche_tool_handler *handler,
                            void *context)
{
    struct error error = {ERROR_INVALID_REQUEST, "a tool needs a handler"};
    SCOPED_BUFFER struct buffer where = {0};
    SCOPED_JSON yyjson_doc *table = handler ? json_parse(slice_of(settings), "the tool's settings", &error) : NULL;
    return (table && policy_add_tool(&policy->policy, slice_of(name), yyjson_doc_get_root(table), handler, context,
                                     &where, &error)) ||
           keep_error(policy, &error);
}

void cloche_policy_on_approval(cloche_policy *policy, cloche_tool_handler *handler, void *context)
{
    policy->policy.approver = handler;
    policy->policy.approver_context = context;
}

const char *cloche_policy_error(const cloche_policy *policy)
{
    return buffer_text(&policy->error);
}

void cloche_policy_free(cloche_policy *policy)
{
    if (policy) {
        policy_free(&policy->policy);
        buffer_free(&policy->error);
    }
    free(policy);
}

cloche_control *cloche_control_new(void)
{
    SCOPED_FD int cancel = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    cloche_control *control = cancel >= 0 ? malloc(sizeof *control) : NULL;
    if (control)
        control->options = (struct run_options){.cancel = take_fd(&cancel)};
    return control;
}

void cloche_control_set_policy(cloche_control *control, const cloche_policy *policy)
{
    control->options.policy = policy ? &policy->policy : NULL;
}

void cloche_control_on_output(cloche_control *control, cloche_output_handler *handler, void *context)
{
    control->options.on_output = handler;
    control->options.context = context;
}

void cloche_control_cancel(cloche_control *control)
{
    int saved = errno;
    eventfd_write(control->options.cancel, 1);
    errno = saved;
}

void cloche_control_free(cloche_control *control)
{
    if (control)
        close_fd(&control->options.cancel);
    free(control);
}

cloche_envelope *api_write(const struct envelope *envelope)
{
    cloche_envelope *answer = calloc(1, sizeof *answer);
    if (answer) {
        envelope_write(&answer->json, envelope);
        answer->success = envelope_is_success(envelope);
        answer->error_type = envelope->outcome.failure.type;
    }
    if (answer && !answer->json.failed)
        return answer;
    cloche_envelope_free(answer);
    return NULL;
}

cloche_envelope *api_answer(struct envelope *envelope)
{
    hint_reword(&envelope->outcome.failure.hint, AUDIENCE_PROGRAM);
    cloche_envelope *answer = api_write(envelope);
    envelope_free(envelope);
    return answer;
}

cloche_envelope *cloche_run(cloche_runtime *runtime, const char *request, size_t length, const cloche_control *control)
{
    struct envelope envelope;
    supervisor_run(&runtime->supervisor, (struct slice){request, length}, api_options(control), &envelope);
    return api_answer(&envelope);
}

const void *cloche_envelope_data(const cloche_envelope *envelope, size_t *length)
{
    *length = envelope->data.length;
    return buffer_text(&envelope->data);
}

const char *cloche_envelope_json(const cloche_envelope *envelope, size_t *length)
{
    if (length)
        *length = envelope->json.length;
    return envelope->json.data;
}

bool cloche_envelope_success(const cloche_envelope *envelope)
{
    return envelope->success;
}

const char *cloche_envelope_error_type(const cloche_envelope *envelope)
{
    return error_type_name(envelope->error_type);
}

void cloche_envelope_free(cloche_envelope *envelope)
{
    if (envelope) {
        buffer_free(&envelope->json);
        buffer_free(&envelope->data);
    }
    free(envelope);
}
