#include "supervisor/tasks/tasks.h"

#include <stdio.h>

#include "model/request/variables.h"
#include "supervisor/activity.h"
#include "supervisor/claims.h"
#include "supervisor/tasks/asks.h"
#include "supervisor/tasks/capsule.h"

#define MAX_DEPTH 8
#define MAX_TABLE_SIZE MEGABYTE

struct task_call {
    struct job job;
    struct envelope envelope;
    struct capture relay[2];
    uint64_t number; /* among its caller's */
};

void task_table_release(struct task_table *table)
{
    if (!table || --table->references)
        return;
    table->run->state_size -= table->state.length;
    json_free(&table->document);
    json_free(&table->defaults);
    buffer_free(&table->state);
    free(table);
}

static yyjson_val *table_member(const struct task_table *table, const char *key)
{
    return table ? yyjson_obj_get(yyjson_doc_get_root(table->document), key) : NULL;
}

bool task_table_declare(struct job *job, struct slice payload, struct buffer *state, struct error *error)
{
    if (job->parent || yyjson_is_true(table_member(job->tasks, "final")) || state->length == 0 ||
        payload.length > MAX_TABLE_SIZE)
        return claims_refuse(error);
    struct task_table *table = malloc(sizeof *table);
    if (!table)
        return fail_no_memory(error);
    *table = (struct task_table){1, job->run, json_parse(payload, "the tasks", error), .state = *state};
    *state = (struct buffer){0};
    table->number = job->tasks ? job->tasks->number + 1 : 1;
    job->run->state_size += table->state.length;
    task_table_release(job->tasks);
    job->tasks = table;
    if (!yyjson_is_obj(table_member(table, "tasks")))
        return claims_refuse(error);
    return !yyjson_is_true(table_member(table, "capsule")) ||
           capsule_read_defaults(&job->run->spec->request, &table->defaults, error);
}

static struct task_call prepare_call(struct job *caller)
{
    const struct envelope *above = caller->envelope;
    if (caller->tasks)
        caller->tasks->references++;
    return (struct task_call){
        .job = {caller->run, caller, caller->depth + 1, .tasks = caller->tasks},
        .envelope = {.language = above->language,
                     .engine = above->engine,
                     .limits = above->limits,
                     .has_fuel = caller->run->engine->counts_fuel},
        .relay = {{above->outcome.standard_output.limit}, {above->outcome.standard_error.limit}},
        .number = ++caller->task_count,
    };
}

struct task_call *task_call_make(struct job *caller)
{
    struct task_call *task = malloc(sizeof *task);
    if (task)
        *task = prepare_call(caller);
    return task;
}

void task_call_set_apart(struct task_call *task, bool is_apart)
{
    task->job.relay = is_apart ? task->relay : NULL;
}

static bool prepare_task(struct task_call *task, struct slice name, struct slice arguments, struct asks *asks,
                         struct buffer *frame, struct error *error)
{
    struct job *job = &task->job;
    const struct spec *spec = job->run->spec;
    yyjson_val *asked = yyjson_obj_getn(table_member(job->tasks, "tasks"), name.data, name.length);
    if (!asked)
        return fail(error, ERROR_DENIED, "no task named %.*s was declared at the top level", SHOWN(name));
    if (job->depth > MAX_DEPTH)
        return fail(error, ERROR_DENIED, "the task %.*s was refused: tasks may nest %d deep at most", SHOWN(name),
                    MAX_DEPTH);
    bool is_capsule = yyjson_is_true(table_member(job->tasks, "capsule"));
    if (!asks_grant(asks, job->run, asked, yyjson_doc_get_root(job->tasks->defaults), is_capsule, error)) {
        struct error cause = *error;
        fail(error, cause.type, "the task %.*s %s", SHOWN(name), cause.message);
        return with_hint(error, "%s", cause.hint);
    }
    job->grants = &asks->grants;
    job->max_retries = job->is_entry && !request_gives(&asks->request, "max_retries")
                           ? spec->request.limits.max_retries
                           : asks->request.limits.max_retries;
    job->launch = (struct launch){
        .timeout = asks->timeout,
        .fuel = asks->fuel,
        .ram = asks->ram,
        .disk = spec->launch.disk,
        .max_processes = spec->launch.max_processes,
        .seeded = spec->launch.seeded,
        .seed = (job->parent->launch.seed + task->number) * UINT64_C(0x9E3779B97F4A7C15),
        .returns =
            job->is_entry || spec->launch.returns == RETURNS_OUTPUT ? spec->launch.returns : RETURNS_TASK_CHANGES,
        .mounts = buffer_slice(&asks->mount_paths),
        .state = buffer_slice(&job->tasks->state),
    };
    if (job->run->engine->runs_processes) {
        if (grants_reach_hosts(job->grants))
            variables_add_trust(&asks->environment);
        job->record = job->launch.state;
        job->launch.state = (struct slice){0};
        job->launch.rerun_time = larger(1, job_time_left(job));
        job->launch.standard_input = spec->launch.standard_input;
        job->launch.files = spec->launch.files;
    }
    spec_write_task_frame(frame, spec, name, &job->launch, &asks->environment, asks->grants.mount_count, arguments);
    job->run_frame = buffer_slice(frame);
    return !frame->failed || fail_no_memory(error);
}

static void announce(const struct task_call *task, bool has_ended)
{
    const struct run_options *options = task->job.run->options;
    if (options->on_task)
        options->on_task(options->context, task->job.depth, &task->envelope, has_ended);
}

static void run_task(struct task_call *task, struct slice name, struct slice arguments, struct wait wait)
{
    struct job *job = &task->job;
    struct envelope *envelope = &task->envelope;
    __attribute__((cleanup(asks_free))) struct asks asks = {0};
    SCOPED_BUFFER struct buffer frame = {0};
    struct error error = {0};
    job->envelope = envelope;
    job->wait = wait;
    snprintf(envelope->task_name, sizeof envelope->task_name, "%.*s", SHOWN(name));
    announce(task, false);
    bool is_named = job_name(envelope, &error);
    active_run_add_task(job->run->active_run, envelope, job->parent->envelope->run_id, false);
    if (is_named && prepare_task(task, name, arguments, &asks, &frame, &error)) {
        job_run(job);
    } else {
        struct host_call refusal = {&job->run->broker, .error = error};
        outcome_fail(&envelope->outcome, &error);
        if (error.type == ERROR_DENIED)
            host_call_record(&refusal, "task", "name", name, (struct slice){0});
        envelope->denials = refusal.denials;
    }
    run_release_envelope(job->run, envelope);
    /* One run must not push all others out of the log. Its own entry has its tasks' calls too. */
    if ((job->run->logged_size += 256 + envelope->host_requests.length + envelope->denials.length +
                                  smaller(envelope->outcome.failure.message.length, KILOBYTE)) <= MEGABYTE)
        run_log_add(job->run->supervisor->log, envelope, job->parent->envelope->run_id, job->run->spec->source.name);
    active_run_add_task(job->run->active_run, envelope, job->parent->envelope->run_id, true);
    announce(task, true);
}

void task_call_run(struct task_call *task, struct host_call *call)
{
    run_task(task, json_member(call->head, "name"), buffer_slice(&call->body), call->wait);
}

static void release(struct task_call *task)
{
    for (int stream = 1; stream <= 2; stream++) {
        capture_finish(&task->relay[stream - 1]);
        job_print(task->job.parent, stream, buffer_slice(&task->relay[stream - 1].text));
        capture_free(&task->relay[stream - 1]);
    }
    task_table_release(task->job.tasks);
    envelope_free(&task->envelope);
}

void task_call_end(struct task_call *task, struct host_call *call)
{
    struct envelope *envelope = &task->envelope;
    job_absorb(task->job.parent, envelope);
    /* The caller sees the envelope, so under a seed nothing in it may vary. */
    if (task->job.run->spec->launch.seeded) {
        envelope->duration = envelope->cpu = 0;
        envelope->run_id[0] = '\0';
        envelope->ram = task->job.run->engine->runs_processes ? 0 : envelope->ram;
    }
    envelope_write(&call->reply_body, envelope);
    release(task);
    free(task);
}

/* A file that is trusted is given the time that its tasks ask for, unless the caller has named a time. */
static void extend_time(struct run *run, const struct task_table *table)
{
    const struct request *request = &run->spec->request;
    yyjson_obj_iter tasks = yyjson_obj_iter_with(table_member(table, "tasks"));
    for (yyjson_val *name = NULL;
         request->trust_file && !request_gives(request, "timeout") && (name = yyjson_obj_iter_next(&tasks));) {
        uint64_t asked = asks_timeout(yyjson_obj_iter_get_val(name), yyjson_doc_get_root(table->defaults));
        run->timeout = larger(run->timeout, asked);
        run->cpu = request_gives(request, "cpu") ? run->cpu : larger(run->cpu, asked);
    }
}

void task_delegate(struct job *job, struct slice payload, uint64_t begun)
{
    struct frame fields = {.rest = payload};
    struct slice name = frame_take_bytes(&fields);
    struct task_call task = prepare_call(job);
    task.job.is_entry = true;
    extend_time(job->run, job->tasks);
    run_task(&task, name, frame_take_bytes(&fields), (struct wait){begun + job->run->timeout, job->wait.cancel});

    struct envelope *envelope = job->envelope;
    struct outcome top = envelope->outcome;
    struct outcome *entry = &task.envelope.outcome;
    job_absorb(job, &task.envelope);
    envelope->retries += task.envelope.retries;
    memcpy(envelope->task_name, task.envelope.task_name, sizeof envelope->task_name);
    envelope->outcome =
        (struct outcome){entry->failure,   entry->result, top.standard_output,  top.standard_error,
                         top.outputs,      entry->files,  entry->files_omitted, entry->ended,
                         entry->exit_code, top.isolation, top.teardown,         .evidence = entry->evidence};
    if (entry->outputs.length) {
        json_next(&envelope->outcome.outputs, NULL);
        buffer_append(&envelope->outcome.outputs, buffer_slice(&entry->outputs));
    }
    entry->failure = top.failure;
    entry->result = top.result;
    entry->files = top.files;
    entry->files_omitted = top.files_omitted;
    release(&task);
}
