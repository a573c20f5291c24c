/* The addon's functions. */
#include "binding.h"

/* Returns the host, unless it is not loaded yet or has been closed. */
static struct host *enter(napi_env env, napi_callback_info info, size_t count, napi_value *arguments)
{
    struct host *host = NULL;
    napi_get_cb_info(env, info, &count, arguments, NULL, NULL);
    napi_get_instance_data(env, (void **)&host);
    return host && host->runtime ? host : NULL;
}

static napi_value throw_error(napi_env env, const char *message)
{
    napi_throw_error(env, NULL, message);
    return NULL;
}

static char *read_text(napi_env env, napi_value value, size_t *length)
{
    size_t size = 0;
    char *text = napi_get_value_string_utf8(env, value, NULL, 0, &size) == napi_ok ? malloc(size + 1) : NULL;
    if (text)
        napi_get_value_string_utf8(env, value, text, size + 1, length);
    return text;
}

static char *read_item(napi_env env, napi_value array, size_t index)
{
    napi_value item = NULL;
    return napi_get_element(env, array, (uint32_t)index, &item) == napi_ok ? read_text(env, item, NULL) : NULL;
}

static int64_t read_number(napi_env env, napi_value value)
{
    int64_t number = 0;
    napi_get_value_int64(env, value, &number);
    return number;
}

static bool read_switch(napi_env env, napi_value value)
{
    bool is_on = false;
    napi_get_value_bool(env, value, &is_on);
    return is_on;
}

static void *read_external(napi_env env, napi_value value)
{
    void *pointer = NULL;
    napi_get_value_external(env, value, &pointer);
    return pointer;
}

static struct handle *hold(napi_env env, napi_value value)
{
    struct handle **slot = (struct handle **)read_external(env, value);
    if (!slot || !*slot)
        return NULL;
    (*slot)->references++;
    return *slot;
}

/* `value` is undefined, or the path of a file, which may be empty, and then each tool's name and settings. */
static bool read_policy(napi_env env, napi_value value, struct job *job)
{
    uint32_t length = 0;
    if (napi_get_array_length(env, value, &length) != napi_ok)
        return true;
    size_t count = length / 2;
    struct policy *policy = job->policy = calloc(1, sizeof *policy + count * sizeof(struct tool));
    if (!policy)
        return false;
    *policy = (struct policy){job->host, 1, job->id, .path = read_item(env, value, 0), .tool_count = count};
    bool is_whole = policy->path;
    for (size_t i = 0; is_whole && i < count; i++) {
        policy->tools[i] = (struct tool){policy, read_item(env, value, 2 * i + 1), read_item(env, value, 2 * i + 2)};
        is_whole = policy->tools[i].name && policy->tools[i].settings;
    }
    return is_whole;
}

static bool is_subject_of(const struct product *held, enum operation operation)
{
    if (operation == FILE_READ || operation == FILE_WRITE || operation == FILE_COMMIT)
        return held->file;
    return operation == WATCH_READ ? held->watch != NULL : held->sandbox != NULL;
}

static bool read_operands(napi_env env, napi_value subject, napi_value operand, struct job *job)
{
    if (job->operation <= OPEN)
        return read_policy(env, operand, job);
    if (!(job->subject = hold(env, subject)) || !is_subject_of(&job->subject->held, job->operation))
        return false;
    if ((job->policy = job->subject->policy))
        job->policy->references++;
    if (job->operation == RESTORE)
        return (job->snapshot = hold(env, operand)) && job->snapshot->held.snapshot;
    if (job->operation == MOVE)
        return (job->destination = read_text(env, operand, NULL));
    return (job->operation != WRITE_FILE && job->operation != FILE_WRITE && job->operation != PROCESS_WRITE) ||
           (napi_get_typedarray_info(env, operand, NULL, &job->data_length, &job->data, NULL, NULL) == napi_ok &&
            napi_create_reference(env, operand, 1, &job->data_owner) == napi_ok);
}

static napi_value start(napi_env env, napi_callback_info info)
{
    enum {
        ID,
        OPERATION,
        TEXT,
        SUBJECT,
        OPERAND,
        STREAMS,
        PROCESS_ID,
        FIRST_NUMBER,
        SECOND_NUMBER,
        COUNT
    };
    napi_value arguments[COUNT];
    struct host *host = enter(env, info, COUNT, arguments);
    if (!host)
        return throw_error(env, "the program is exiting");
    struct job *job = job_new(host, (enum operation)read_number(env, arguments[OPERATION]));
    if (!job)
        return throw_error(env, "memory has run out");
    job->id = read_number(env, arguments[ID]);
    job->text = read_text(env, arguments[TEXT], &job->length);
    job->process = (uint64_t)read_number(env, arguments[PROCESS_ID]);
    job->numbers[0] = read_number(env, arguments[FIRST_NUMBER]);
    job->numbers[1] = read_number(env, arguments[SECOND_NUMBER]);
    job->control = host->library.control_new();
    if (job->control && read_switch(env, arguments[STREAMS]))
        host->library.control_on_output(job->control, job_on_output, job);
    if (job->text && job->control && read_operands(env, arguments[SUBJECT], arguments[OPERAND], job) &&
        host_submit(host, job)) {
        if (host->awaited++ == 0)
            napi_ref_threadsafe_function(env, host->events);
        return NULL;
    }
    if (job->data_owner)
        napi_delete_reference(env, job->data_owner);
    job_free(job);
    return throw_error(env, "memory, descriptors or threads have run out");
}

static napi_value nudge(napi_env env, napi_callback_info info)
{
    napi_value arguments[3];
    struct host *host = enter(env, info, COUNT_OF(arguments), arguments);
    if (host)
        host_nudge(host, read_number(env, arguments[0]), (size_t)read_number(env, arguments[1]),
                   read_switch(env, arguments[2]));
    return NULL;
}

static napi_value answer(napi_env env, napi_callback_info info)
{
    napi_value arguments[3];
    struct host *host = enter(env, info, COUNT_OF(arguments), arguments);
    struct event *event = read_external(env, arguments[0]);
    if (!host || !event || !event->call)
        return NULL;
    size_t length = 0;
    SCOPED_FREE char *text = read_text(env, arguments[2], &length);
    if (text && read_switch(env, arguments[1]))
        host->library.call_return(event->call, text, length);
    else
        host->library.call_fail(event->call, text ? text : "the host is out of memory");
    event->call = NULL;
    return NULL;
}

static napi_value release(napi_env env, napi_callback_info info)
{
    napi_value value = NULL;
    struct handle **slot = enter(env, info, 1, &value) ? (struct handle **)read_external(env, value) : NULL;
    if (slot) {
        handle_release(*slot);
        *slot = NULL;
    }
    return NULL;
}

static napi_value close_host(napi_env env, napi_callback_info info)
{
    struct host *host = enter(env, info, 0, NULL);
    if (host)
        host_close(host);
    return NULL;
}

static void on_cleanup(void *host)
{
    host_close(host);
}

static void on_last_event(napi_env env, void *host, void *hint)
{
    (void)env, (void)hint;
    host_close(host);
    free(host);
}

static napi_value load(napi_env env, napi_callback_info info)
{
    napi_value arguments[2];
    napi_value name = NULL;
    enter(env, info, COUNT_OF(arguments), arguments);
    const char *problem = "memory has run out";
    char *path = read_text(env, arguments[0], NULL);
    struct host *host = path ? host_open(path, &problem) : NULL;
    free(path);
    if (!host)
        return throw_error(env, problem);
    if (napi_create_string_utf8(env, "cloche", NAPI_AUTO_LENGTH, &name) != napi_ok ||
        napi_create_threadsafe_function(env, arguments[1], NULL, name, 0, 1, host, on_last_event, host, events_deliver,
                                        &host->events) != napi_ok) {
        on_last_event(env, host, NULL);
        return throw_error(env, "Node would not take events from other threads");
    }
    napi_unref_threadsafe_function(env, host->events);
    napi_set_instance_data(env, host, NULL, NULL);
    /* Hooks run last first, so the threads have ended before Node closes `events`. */
    napi_add_env_cleanup_hook(env, on_cleanup, host);
    return NULL;
}

/* Node looks for this name, and takes it to mean version 8. */
NAPI_MODULE_EXPORT napi_value napi_register_module_v1(napi_env env, napi_value exports);

napi_value napi_register_module_v1(napi_env env, napi_value exports)
{
    static const napi_property_descriptor functions[] = {
        {"load", .method = load},     {"start", .method = start},     {"nudge", .method = nudge},
        {"answer", .method = answer}, {"release", .method = release}, {"close", .method = close_host},
    };
    return napi_define_properties(env, exports, COUNT_OF(functions), functions) == napi_ok ? exports : NULL;
}
