#include "supervisor/job.h"

#include <sodium.h>
#include <sys/random.h>

#include "model/secrets/scrub.h"
#include "model/value.h"
#include "supervisor/attempt.h"
#include "supervisor/replay/recorder.h"
#include "supervisor/tasks/tasks.h"

uint64_t run_now(struct run *run)
{
    uint64_t parked = park_total(&run->broker.park);
    return clock_now() - parked;
}

uint64_t run_wall_time(struct run *run, uint64_t time)
{
    return add_saturating(time, park_total(&run->broker.park));
}

struct slice run_default_python(const struct run *run)
{
    struct slice given = run->spec->request.default_python;
    return given.length ? given : buffer_slice(&run->supervisor->environment);
}

uint64_t job_time_left(const struct job *job)
{
    return job->wait.deadline - smaller(job->wait.deadline, run_now(job->run));
}

bool job_name(struct envelope *envelope, struct error *error)
{
    uint8_t bytes[(sizeof envelope->run_id - 1) / 2];
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot get random bytes");
    sodium_bin2hex(envelope->run_id, sizeof envelope->run_id, bytes, sizeof bytes);
    return true;
}

static struct capture *capture_of(struct job *job, int stream)
{
    return stream == 1 ? &job->envelope->outcome.standard_output : &job->envelope->outcome.standard_error;
}

static void show(struct job *job, int stream, struct slice bytes)
{
    if (!job->parent)
        streaming_add(job->run, stream, bytes);
}

void job_print(struct job *job, int stream, struct slice bytes)
{
    SCOPED_BUFFER struct buffer scrubbed = {0};
    if (job->run->broker.policy->secret_count) {
        buffer_append(&scrubbed, bytes);
        scrub_bytes(job->run->broker.policy, &scrubbed);
        bytes = scrubbed.failed ? (struct slice){0} : buffer_slice(&scrubbed);
    }
    job_print_scrubbed(job, stream, bytes);
}

void job_print_scrubbed(struct job *job, int stream, struct slice bytes)
{
    for (; job; job = job->relay ? NULL : job->parent) {
        const struct run_options *options = job->run->options;
        struct capture *capture = capture_of(job, stream);
        bool was_holding = capture_is_holding(capture);
        show(job, stream, capture_add(capture, bytes));
        if (!job->parent && options->on_output_held && !was_holding && capture_is_holding(capture))
            options->on_output_held(options->context, job->envelope->run_id, stream);
        if (job->relay)
            capture_add(&job->relay[stream - 1], bytes);
    }
}

void job_finish_output(struct job *job)
{
    for (int stream = 1; stream <= 2; stream++)
        show(job, stream, capture_finish(capture_of(job, stream)));
}

void job_absorb(struct job *job, const struct envelope *task)
{
    struct envelope *envelope = job->envelope;
    envelope->cpu += task->cpu;
    envelope->fuel += task->fuel;
    envelope->ram = larger(envelope->ram, task->ram);
    envelope->has_fuel &= task->has_fuel;
    envelope->had_effect |= task->had_effect;
    envelope_record(envelope, buffer_slice(&task->host_requests), buffer_slice(&task->denials), task->has_acted);
}

/* False if there is to be no other attempt, whatever the outcome. `spent` is the time that it took before a move. */
static bool attempt_here(struct job *job, uint64_t spent)
{
    struct run *run = job->run;
    struct outcome *outcome = &job->envelope->outcome;
    outcome->standard_output.limit = outcome->standard_error.limit = run->spec->request.limits.max_output;
    if (!job->parent) {
        task_table_release(job->tasks);
        job->tasks = NULL;
        job->launch = run->spec->launch;
        job->launch.timeout = larger(1, job->launch.timeout - smaller(job->launch.timeout, spent));
        job->run_frame = buffer_slice(&run->spec->run_frame);
    }
    SCOPED_BUFFER struct buffer delegation = {0};
    uint64_t begun = 0;
    attempt_run(job, &delegation, &begun);
    /* The entry is a task, which has retries of its own: the top level is not run again. */
    bool delegates = delegation.length && !outcome->failure.type;
    if (delegates) {
        streaming_release(run);
        task_delegate(job, buffer_slice(&delegation), begun - spent);
    }
    job->envelope->duration += begun ? larger(run_now(run), begun) - begun : 0;
    job_finish_output(job);
    if (!job->parent) {
        move_review(job);
        streaming_release(run);
    }
    return !delegates;
}

static void fail_at_gap(struct job *job)
{
    struct error error;
    error_set(&error, ERROR_TASK, 0, "%s", job->run->move.gap.message);
    error_set_hint(&error, "%s", move_hint(job->run));
    outcome_fail(&job->envelope->outcome, &error);
}

static void take_output(struct outcome *outcome, struct outcome *first)
{
    capture_free(&outcome->standard_output);
    capture_free(&outcome->standard_error);
    outcome->standard_output = first->standard_output;
    outcome->standard_error = first->standard_error;
    first->standard_output = first->standard_error = (struct capture){0};
}

/* The caller has seen output that the code has not printed again, so the envelope must have that output. */
static void keep_first_output(struct job *job, struct outcome *first, bool has_come_back)
{
    struct run *run = job->run;
    struct outcome *outcome = &job->envelope->outcome;
    bool has_diverged = run->streaming.has_diverged;
    take_output(outcome, first);
    if (run->move.is_due && !has_diverged)
        return;
    run->move.is_due = false;
    if (has_diverged || outcome->ended == ENDED_RETURNED || outcome->ended == ENDED_EXITED) {
        run->move.obstacle = OBSTACLE_OUTPUT;
        fail_at_gap(job);
        if (has_come_back) {
            struct failure own = outcome->failure;
            outcome->failure = first->failure;
            first->failure = own;
        }
    }
    streaming_restore(run, outcome);
}

static bool is_move_blocked(const struct run *run)
{
    /* Another task may have got in the way while this one's sandbox was ending. */
    return run->move.obstacle || run->has_lost_sandbox;
}

/* Starts the code again on the other engine. */
static bool attempt_after_move(struct job *job, uint64_t spent)
{
    struct run *run = job->run;
    struct envelope *envelope = job->envelope;
    struct outcome *outcome = &envelope->outcome;
    if (is_move_blocked(run)) {
        run->move.is_due = false;
        fail_at_gap(job);
        streaming_restore(run, outcome);
        return false;
    }
    __attribute__((cleanup(outcome_free))) struct outcome first = *outcome;
    *outcome = (struct outcome){0};
    envelope->task_name[0] = '\0';
    bool comes_back = run->move.is_for_speed;
    struct error error = {0};
    bool has_moved = move_make(run, &error);
    streaming_rewind(&run->streaming, &first);
    bool may_retry = has_moved && attempt_here(job, spent);
    if (!has_moved)
        outcome_fail(outcome, &error);
    move_describe(run, envelope);
    if (streaming_is_behind(&run->streaming))
        keep_first_output(job, &first, comes_back);
    return may_retry;
}

/* The run's caller has still to read its result. */
static void check_reading_time(struct job *job, uint64_t spent)
{
    struct outcome *outcome = &job->envelope->outcome;
    if (outcome->result.length <= VALUE_QUICK_SIZE)
        return;
    struct error error;
    uint64_t left = job->run->timeout - smaller(job->run->timeout, spent);
    SCOPED_JSON yyjson_doc *result = json_parse(buffer_slice(&outcome->result), "the result", &error);
    if (!result || !value_check_reading_time(yyjson_doc_get_root(result), "the result", left, &error))
        outcome_fail(outcome, &error);
}

static bool attempt_once(struct job *job)
{
    struct run *run = job->run;
    if (job->parent)
        return attempt_here(job, 0) && !run->move.is_due;
    uint64_t before = job->envelope->duration;
    run->cpu_spent = 0;
    move_reset(run);
    streaming_reset(run);
    bool may_retry = attempt_here(job, 0);
    if (run->move.is_due && run->move.restarts_tests && !is_move_blocked(run) &&
        !envelope_has_reached_out(job->envelope))
        return false;
    while (run->move.is_due)
        may_retry = attempt_after_move(job, job->envelope->duration - before);
    check_reading_time(job, job->envelope->duration - before);
    return may_retry;
}

void job_run(struct job *job)
{
    struct envelope *envelope = job->envelope;
    struct run *run = job->run;
    struct error error = {0};
    if (!job->parent && !recorder_open(run, &error)) {
        outcome_fail(&envelope->outcome, &error);
        return;
    }
    while (attempt_once(job) && envelope->retries < job->max_retries && !envelope->had_effect &&
           error_type_allows_retry(envelope->outcome.failure.type) && job_time_left(job) &&
           (!job->parent || run->cpu_spent < run->cpu)) {
        envelope->retries++;
        outcome_free(&envelope->outcome);
    }
    envelope_close_record(envelope);
    if (run->has_lost_sandbox) {
        fail(&error, ERROR_TEARDOWN_FAILED, "a sandbox was killed, but was not seen to go");
        outcome_fail(&envelope->outcome, &error);
        envelope->outcome.teardown = TEARDOWN_FAILED;
    }
    if (!job->parent)
        recorder_close(run, envelope);
}

void job_run_top_level(struct run *run, struct envelope *envelope)
{
    const struct spec *spec = run->spec;
    run->timeout = spec->launch.timeout;
    run->cpu = spec->launch.cpu;
    struct job job = {run, .envelope = envelope, .grants = &spec->grants,
                      .max_retries = spec->request.limits.max_retries, .wait = {NEVER, run->options->cancel}};
    job_run(&job);
    buffer_free(&run->streaming.held);
    task_table_release(job.tasks);
}
