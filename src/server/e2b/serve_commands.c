/* The routes behind commands.run. A command is an exec, so it has the sandbox's turn until it ends. */
#include <inttypes.h>

#include "base/text.h"
#include "base/thread.h"
#include "model/units.h"
#include "server/e2b/connect.h"
#include "server/e2b/reading.h"
#include "server/e2b/refusal.h"
#include "server/e2b/routes.h"
#include "server/e2b/session.h"

#define KILLED_STATUS (128 + SIGKILL)

/* The client's deadline holds where it is nearer than the policy's. */
static bool put_timeout(struct exchange *exchange, struct draft *request, struct error *error)
{
    struct slice given = message_header(&exchange->peer->message, "Connect-Timeout-Ms");
    uint64_t milliseconds = 0;
    if (given.data && (!units_parse_count(given, &milliseconds) || milliseconds == 0))
        return fail(error, ERROR_INVALID_REQUEST, "Connect-Timeout-Ms must be a whole number above 0");
    if (given.data && milliseconds < sandbox_settings(exchange->entry->sandbox)->limits.timeout / MILLISECOND)
        draft_amount(request, "timeout", milliseconds, "ms");
    return true;
}

static bool read_command(struct exchange *exchange, struct buffer *config, struct error *error)
{
    static const struct member outer[] = {{"process", SHAPE_OBJECT, true}, {0}};
    static const struct member inner[] = {
        {"cmd", SHAPE_NAME, true}, {"args", SHAPE_ARRAY}, {"envs", SHAPE_TEXTS}, {"cwd", SHAPE_TEXT}, {0}};
    struct slice message = exchange->body;
    SCOPED_JSON yyjson_doc *body =
        connect_unframe(&message, error) ? read_object(exchange, message, outer, error) : NULL;
    SCOPED_DRAFT struct draft request = {0};
    SCOPED_BUFFER struct buffer cwd = {0};
    yyjson_val *process = yyjson_obj_get(yyjson_doc_get_root(body), "process");
    if (!body || !read_members(exchange, process, inner, error) || !read_path(json_member(process, "cwd"), &cwd, error))
        return false;
    json_write_value(config, process);
    draft_list(&request, "command");
    draft_value(&request, NULL, yyjson_obj_get(process, "cmd"));
    yyjson_arr_iter arguments = yyjson_arr_iter_with(yyjson_obj_get(process, "args"));
    for (yyjson_val *argument = NULL; (argument = yyjson_arr_iter_next(&arguments));) {
        /* The clients ask for a login shell, whose profile is the host's and would replace the sandbox's PATH. */
        if (arguments.idx == 1 && slice_is(json_text(argument), "-l") &&
            slice_is(json_member(process, "cmd"), "/bin/bash"))
            continue;
        draft_value(&request, NULL, argument);
    }
    draft_text(&request, "cwd", buffer_slice(&cwd));
    return put_timeout(exchange, &request, error) &&
           session_put_variables(session_of(exchange->entry), exchange, yyjson_obj_get(process, "envs"), &request,
                                 error) &&
           (!config->failed || fail_no_memory(error)) && exchange_set_request(exchange, &request, error);
}

static void on_output(void *context, int number, const char *bytes, size_t length)
{
    SCOPED_BUFFER struct buffer frame = {0};
    size_t mark = connect_begin_frame(&frame, false);
    buffer_format(&frame, "{\"event\":{\"data\":{\"%s\":\"", number == 1 ? "stdout" : "stderr");
    base64_encode(&frame, (struct slice){bytes, length});
    buffer_append_text(&frame, "\"}}}");
    connect_end_frame(&frame, mark);
    stream_write(&((struct work *)context)->stream, &frame);
}

static void write_exit(struct buffer *out, uint32_t status, bool has_exited, struct slice why)
{
    size_t mark = connect_begin_frame(out, false);
    buffer_format(out, "{\"event\":{\"end\":{\"exitCode\":%" PRIu32 ",\"exited\":%s", status,
                  has_exited ? "true" : "false");
    if (why.length)
        json_put_text(out, "error", why);
    buffer_append_text(out, "}}}");
    connect_end_frame(out, mark);
    mark = connect_begin_frame(out, true);
    buffer_append_text(out, "{}");
    connect_end_frame(out, mark);
}

static int status_of_failure(enum error_type type)
{
    switch (type) {
    case ERROR_TASK: /* it could not be started */
        return HTTP_STATUS_BAD_REQUEST;
    case ERROR_TIMEOUT:
    case ERROR_CPU_LIMIT:
        return HTTP_STATUS_GATEWAY_TIMEOUT;
    case ERROR_SANDBOX_GONE:
    case ERROR_UNAUTHORIZED:
        return HTTP_STATUS_BAD_GATEWAY;
    default:
        return status_of_error(type);
    }
}

static void write_ending(struct buffer *out, const struct exchange *exchange, const struct envelope *envelope)
{
    const struct outcome *outcome = &envelope->outcome;
    enum error_type type = outcome->failure.type;
    struct error error;
    if (!type || (type == ERROR_TASK && outcome->ended == ENDED_EXITED)) {
        write_exit(out, outcome->exit_code, true, buffer_slice(&outcome->failure.message));
    } else if (type == ERROR_CANCELLED && exchange->peer->cancellation.reason == ERROR_CANCELLED) {
        write_exit(out, KILLED_STATUS, false, slice_of("the command was killed"));
    } else {
        fail_as(envelope, &error);
        exchange_explain(exchange, &error);
        refusal_write_frame(out, status_of_failure(error.type), &error);
    }
}

struct execution {
    struct work work;
    struct command command;
};

static void on_admitted(struct work *work)
{
    struct command *command = &((struct execution *)work)->command;
    struct session *session = session_of(work->entry);
    pthread_mutex_lock(&session->lock);
    command->pid = ++session->last_pid;
    LIST_INSERT_HEAD(&session->commands, command, link);
    pthread_mutex_unlock(&session->lock);

    SCOPED_BUFFER struct buffer frame = {0};
    size_t mark = connect_begin_frame(&frame, false);
    buffer_format(&frame, "{\"event\":{\"start\":{\"pid\":%" PRIu32 "}}}", command->pid);
    connect_end_frame(&frame, mark);
    stream_open_raw(&work->stream, work->exchange, CONNECT_STREAM);
    stream_write(&work->stream, &frame);
}

static bool run(struct exchange *exchange, struct slice config, struct error *error)
{
    struct session *session = session_of(exchange->entry);
    struct execution execution = {.command = {.cancellation = &exchange->peer->cancellation, .config = config}};
    struct work *work = &execution.work;
    work_prepare_call(work, exchange, exchange->entry);
    work->on_admitted = on_admitted;
    work->options.on_output = on_output;
    SCOPED_ENVELOPE struct envelope envelope;
    session_call(work, &exchange->entry_user, true, &envelope);
    if (!work->is_admitted)
        return fail_as(&envelope, error);

    pthread_mutex_lock(&session->lock);
    LIST_REMOVE(&execution.command, link);
    pthread_mutex_unlock(&session->lock);
    SCOPED_BUFFER struct buffer frames = {0};
    write_ending(&frames, exchange, &envelope);
    stream_end(&work->stream, &frames);
    return true;
}

bool e2b_start_command(struct exchange *exchange, struct error *error)
{
    SCOPED_BUFFER struct buffer config = {0};
    const struct engine *engine = sandbox_engine(exchange->entry->sandbox);
    if (!engine->runs_processes) {
        fail_unserved(exchange, error, "commands on the %s engine", engine->name);
        return with_hint(error, "they need the process or vm engine: see the policy's engines, and cloche doctor");
    }
    return read_command(exchange, &config, error) && run(exchange, buffer_slice(&config), error);
}

bool e2b_list_commands(struct exchange *exchange, struct error *error)
{
    (void)error;
    struct session *session = session_of(exchange->entry);
    SCOPED_BUFFER struct buffer json = {0};
    buffer_append_text(&json, "{\"processes\":[");
    pthread_mutex_lock(&session->lock);
    for (struct command *command = LIST_FIRST(&session->commands); command; command = LIST_NEXT(command, link)) {
        json_next(&json, NULL);
        buffer_format(&json, "{\"pid\":%" PRIu32 ",\"config\":", command->pid);
        buffer_append(&json, command->config);
        buffer_append_byte(&json, '}');
    }
    pthread_mutex_unlock(&session->lock);
    buffer_append_text(&json, "]}");
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

static bool stop(struct session *session, uint64_t pid, struct error *error)
{
    SCOPED_LOCK(&session->lock);
    for (struct command *command = LIST_FIRST(&session->commands); command; command = LIST_NEXT(command, link)) {
        if (command->pid == pid) {
            cancellation_request(command->cancellation, ERROR_CANCELLED);
            return true;
        }
    }
    return fail(error, ERROR_NOT_FOUND, "no command with the pid %" PRIu64 " is running", pid);
}

bool e2b_signal_command(struct exchange *exchange, struct error *error)
{
    static const struct member outer[] = {{"process", SHAPE_OBJECT, true}, {"signal", SHAPE_TEXT, true}, {0}};
    static const struct member inner[] = {{"pid", SHAPE_COUNT, true}, {0}};
    SCOPED_JSON yyjson_doc *body = read_body(exchange, outer, error);
    yyjson_val *process = yyjson_obj_get(yyjson_doc_get_root(body), "process");
    struct slice signal = json_member(yyjson_doc_get_root(body), "signal");
    if (!body || !read_members(exchange, process, inner, error))
        return false;
    if (!slice_is(signal, "SIGNAL_SIGKILL"))
        return fail_unserved(exchange, error, "the signal %.*s", SHOWN(signal));
    return stop(session_of(exchange->entry), read_count(process, "pid", 0), error) &&
           exchange_answer(exchange, HTTP_STATUS_OK, "application/json", slice_of("{}"));
}
