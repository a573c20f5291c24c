#include "supervisor/sandbox/command.h"

#include <inttypes.h>

#include "base/thread.h"
#include "model/request/variables.h"
#include "supervisor/mount_writes.h"
#include "supervisor/sandbox/copy_back.h"
#include "supervisor/sandbox/files.h"
#include "supervisor/sandbox/packages.h"

#define USUAL_COLUMNS 80
#define USUAL_ROWS 24

static bool check_request(const struct call *call, struct error *error)
{
    const struct request *request = &call->spec.request;
    if (!request->command)
        return fail(error, ERROR_INVALID_REQUEST, "exec needs a command: an array of arguments, or a line for bash");
    if (!request->pty && (request->columns || request->rows)) {
        fail(error, ERROR_INVALID_REQUEST, "columns and rows are a terminal's, and the command has none");
        return with_hint(error, "set pty to true");
    }
    if (call->run.engine->runs_processes)
        return true;
    fail(error, ERROR_UNAVAILABLE, "the wasm engine runs no other programs");
    return with_hint(error, "open the sandbox with the process engine");
}

static void yield_admission(const struct operation *operation)
{
    if (operation->has_turn && operation->hooks && operation->hooks->on_yield)
        operation->hooks->on_yield(operation->hooks);
}

/* Only a request that names packages itself waits for the interpreter, which is given them too. */
static bool add_packages(struct command *command, struct error *error)
{
    struct call *call = &command->call;
    if (!call->spec.request.packages || !request_asks(&call->spec.request, "packages"))
        return true;
    SCOPED_OPERATION struct operation operation = {call->sandbox, ACCESS_RUNNER, .hooks = command->operation.hooks};
    yield_admission(&command->operation);
    return operation_await_turn(&operation, call->options.cancel, error) &&
           operation_check(call->sandbox, true, error) && call_add_packages(call, error);
}

static bool copy_files_in(const struct call *call, struct error *error)
{
    for (struct frame files = {.rest = buffer_slice(&call->spec.request.files)}; files.rest.length && !files.broken;) {
        SCOPED_BUFFER struct buffer name = {0};
        __attribute__((cleanup(envelope_free))) struct envelope envelope;
        buffer_append(&name, frame_take_bytes(&files));
        sandbox_write_file(call->sandbox, buffer_text(&name), frame_take_bytes(&files),
                           &(struct run_options){.cancel = call->options.cancel}, &envelope);
        const struct failure *failure = &envelope.outcome.failure;
        if (failure->type) {
            fail(error, failure->type, "%s", buffer_text(&failure->message));
            return with_hint(error, "%s", buffer_text(&failure->hint));
        }
    }
    return true;
}

/* A run beside it may be adding packages. */
static bool note_contents(struct call *call, struct buffer *attached, struct error *error)
{
    struct contents *contents = &call->sandbox->contents;
    SCOPED_LOCK(&call->sandbox->group->lock);
    if (contents->late_packages)
        buffer_format(attached, LATE_PACKAGES "%" PRIu64, contents->late_packages);
    contents->most_ram = larger(contents->most_ram, call->spec.request.limits.ram);
    return call_copy_packages(call, error);
}

/* The sandbox's own timeout and cpu are for what ends, so a spawned process has only those that its request gives. */
static uint64_t limit_of(const struct request *request, const char *field, uint64_t value, bool is_detached)
{
    yyjson_val *given = yyjson_obj_get(yyjson_doc_get_root(request->document), field);
    return !is_detached || (given && !yyjson_is_null(given)) ? value : NEVER;
}

static void set_limits(struct command *command, bool is_detached)
{
    const struct request *request = &command->call.spec.request;
    const struct limits *limits = &request->limits;
    struct run *run = &command->call.run;
    command->spawn = (struct spawn){
        is_detached,
        .timeout = run->timeout = limit_of(request, "timeout", limits->timeout, is_detached),
        .cpu = run->cpu = limit_of(request, "cpu", limits->cpu, is_detached),
        .ram = limits->ram,
        .columns = request->pty && !request->columns ? USUAL_COLUMNS : request->columns,
        .rows = request->pty && !request->rows ? USUAL_ROWS : request->rows,
    };
    command->job = (struct job){run, .envelope = &command->envelope, .grants = &run->spec->grants,
                                .launch = run->spec->launch, .wait = {NEVER, -1}};
    command->envelope.outcome.standard_output.limit = limits->max_output;
    command->envelope.outcome.standard_error.limit = limits->max_output;
    command->input = buffer_slice(&request->standard_input);
    command->input_ends = !is_detached || request_asks(request, "stdin");
}

static void write_spawn(struct command *command, const struct buffer *attached, struct slice network)
{
    const struct spec *spec = &command->call.spec;
    SCOPED_BUFFER struct buffer folder = {0};
    SCOPED_BUFFER struct buffer arguments = {0};
    buffer_append_text(&folder, slice_starts(spec->request.cwd, "/") ? "" : "/sandbox/");
    buffer_append(&folder, spec->request.cwd);
    if (yyjson_is_str(spec->request.command)) {
        frame_put_bytes(&arguments, slice_of("bash"));
        frame_put_bytes(&arguments, slice_of("-c"));
        frame_put_bytes(&arguments, json_text(spec->request.command));
    }
    yyjson_arr_iter items = yyjson_arr_iter_with(spec->request.command);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        frame_put_bytes(&arguments, json_text(item));
    struct spawn spawn = command->spawn;
    spawn.folder = buffer_slice(&folder);
    spawn.arguments = buffer_slice(&arguments);
    spawn.environment = buffer_slice(&spec->environment);
    spawn.packages = buffer_slice(attached);
    spawn.network = network;
    /* It may wait for a person, and then this side keeps its time. */
    spawn.timeout = spec->grants.asks ? NEVER : spawn.timeout;
    spawn_write(&command->stream.out, &spawn);
    command->stream.out.failed |= folder.failed || arguments.failed || attached->failed;
}

static bool start(struct command *command, struct slice request, bool is_detached, struct error *error)
{
    struct call *call = &command->call;
    SCOPED_BUFFER struct buffer attached = {0};
    if (!call_read(call, request, &command->envelope, error) || !check_request(call, error))
        return false;
    call->spec.source.name = slice_of("the command");
    /* Code keeps the variables of earlier calls, but a command starts afresh. */
    if (request_asks(&call->spec.request, "env_variables"))
        variables_inherit(&call->spec.environment, buffer_slice(&call->sandbox->group->spec.environment));
    if (!variables_check_size(&call->spec.environment, error) || !add_packages(command, error) ||
        !copy_files_in(call, error))
        return false;
    if (!note_contents(call, &attached, error) || !run_admit(&call->run, &command->envelope, error))
        return false;
    set_limits(command, is_detached);
    SCOPED_BUFFER struct buffer network = {0};
    if (!traffic_begin(&command->job, &call->sandbox->network, command->operation.number, &command->user, &network,
                       error) ||
        !traffic_attach(&command->job, command->operation.pod, &command->user, error))
        return false;
    command->began = clock_now();
    command->since = clock_timespec(clock_read(CLOCK_REALTIME_COARSE));
    command->deadline = add_saturating(command->began, command->spawn.timeout);
    command->operation.cpu = is_detached ? 0 : command->spawn.cpu;
    if (!operation_open_stream(&command->operation, STREAM_PROCESS, MAX_FRAME_FROM_HELPER, &command->stream, error)) {
        command->state = error->type == ERROR_SANDBOX_GONE ? COMMAND_BROKEN : COMMAND_ENDED;
        return false;
    }
    const struct hold *hold = &command->operation.pod->hold;
    command->envelope.had_effect = hold->may_write_unseen;
    command->envelope.outcome.isolation = hold->isolation;
    command->envelope.limits = hold->limits;
    write_spawn(command, &attached, buffer_slice(&network));
    return !command->stream.out.failed || fail_no_memory(error);
}

bool command_begin(struct command *command, struct sandbox *sandbox, struct slice request, bool is_detached,
                   const struct run_options *options)
{
    command->operation = (struct operation){sandbox, ACCESS_STREAM, .hooks = options->hooks};
    command->stream = channel_make(-1, 0);
    command->scrubbers[0].policy = command->scrubbers[1].policy = sandbox->group->policy;
    command->has_call = operation_begin(&command->operation, options->cancel, &command->error);
    if (command->has_call) {
        command->envelope.engine = sandbox->group->engine->name;
        call_begin(&command->call, sandbox, options, false);
    }
    if (command->has_call && start(command, request, is_detached, &command->error))
        return true;
    command->state = command_is_over(command) ? command->state : COMMAND_ENDED;
    return false;
}

static bool has_been_replaced(const struct operation *operation)
{
    const struct contents *contents = &operation->sandbox->contents;
    SCOPED_LOCK(&operation->sandbox->group->lock);
    return contents->pod != operation->pod || contents->copy != operation->copy;
}

/* An init that has not said that a command is over cannot be left to run it. */
static void give_up_sandbox(struct command *command, int cancel)
{
    struct sandbox *sandbox = command->operation.sandbox;
    struct error ignored;
    if (!sandbox->why_gone && !has_been_replaced(&command->operation)) {
        SCOPED_OPERATION struct operation operation = {sandbox, ACCESS_RUNNER};
        yield_admission(&command->operation);
        if (operation_await_turn(&operation, cancel, &ignored) && !has_been_replaced(&command->operation))
            sandbox_lose(sandbox, command->error.type ? "lost its state in an earlier call" : "has died");
    }
    const char *why = sandbox->why_gone;
    if (!command->error.type)
        fail(&command->error, ERROR_SANDBOX_GONE, "the command was ended: the sandbox %s",
             why                                      ? why
             : has_been_replaced(&command->operation) ? "was restored to a snapshot"
                                                      : "has died");
}

static void describe_teardown(const struct command *command, struct outcome *outcome)
{
    struct pod *pod = command->operation.pod;
    sandbox_describe(command->operation.sandbox, outcome);
    SCOPED_LOCK(&pod->lock);
    if (command->state == COMMAND_BROKEN && !pod->container) {
        outcome->evidence = "pidfd";
        outcome->teardown = pod->was_not_seen_to_go ? TEARDOWN_FAILED : TEARDOWN_VERIFIED;
    }
}

static void conclude(struct command *command, int cancel)
{
    struct outcome *outcome = &command->envelope.outcome;
    command->envelope.duration = clock_now() - command->began;
    command_flush(command);
    job_finish_output(&command->job);
    if (command->state == COMMAND_BROKEN)
        give_up_sandbox(command, cancel);
    if (command->state != COMMAND_ENDED && command->pid)
        outcome->ended = ENDED_KILLED;
    if (!command->error.type && !outcome->failure.type)
        (void)operation_copy_back(&command->operation, cancel, &command->envelope.had_effect, &command->error);
    if (command->error.type)
        outcome_fail(outcome, &command->error);
    mount_writes_explain(&command->job, &command->operation.sandbox->group->mount_usage, command->since);
}

void command_end(struct command *command, int cancel, struct envelope *envelope)
{
    channel_close(&command->stream);
    if (command->began)
        conclude(command, cancel);
    if (command->user.has_entered) {
        traffic_end(&command->job, &command->user, 0);
        envelope_close_record(&command->envelope);
    }
    if (command->has_call) {
        describe_teardown(command, &command->envelope.outcome);
        call_end(&command->call, &command->envelope, command->began ? &(struct error){0} : &command->error);
        *envelope = command->envelope;
    } else {
        sandbox_answer(command->operation.sandbox, &command->error, envelope);
    }
    scrubber_free(&command->scrubbers[0]);
    scrubber_free(&command->scrubbers[1]);
    operation_end(&command->operation);
}

void sandbox_exec(struct sandbox *sandbox, struct slice request, const struct run_options *options,
                  struct envelope *envelope)
{
    struct command command = {0};
    if (command_begin(&command, sandbox, request, false, options))
        while (!command_is_over(&command))
            command_step(&command, (struct wait){NEVER, options->cancel}, true);
    command_end(&command, -1, envelope);
}
