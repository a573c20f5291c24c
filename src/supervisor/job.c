#include "supervisor/job.h"

#include <sodium.h>
#include <sys/random.h>

#include "model/scrub.h"
#include "supervisor/attempt.h"
#include "supervisor/recorder.h"
#include "supervisor/tasks.h"

uint64_t run_now(struct run *run)
{
    uint64_t parked = park_total(&run->broker.park);
    return clock_now() - parked;
}

uint64_t run_wall_time(struct run *run, uint64_t time)
{
    return add_saturating(time, park_total(&run->broker.park));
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
    const struct run_options *options = job->run->options;
    /* Which test's output the envelope will hold is known only at the end. */
    if (job->parent || !options->on_output || bytes.length == 0 || job->run->plan->request.tests)
        return;
    uint64_t before = clock_now();
    options->on_output(options->context, stream, bytes.data, bytes.length);
    job->run->reader_time += clock_now() - before;
}

void job_print(struct job *job, int stream, struct slice bytes)
{
    SCOPED_BUFFER struct buffer scrubbed = {0};
    if (job->run->broker.policy->secret_count) {
        buffer_append(&scrubbed, bytes);
        scrub_bytes(job->run->broker.policy, &scrubbed);
        bytes = scrubbed.failed ? (struct slice){0} : buffer_slice(&scrubbed);
    }
    for (; job; job = job->relay ? NULL : job->parent) {
        show(job, stream, capture_add(capture_of(job, stream), bytes));
        if (job->relay)
            capture_add(&job->relay[stream - 1], bytes);
    }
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

/* False if there is to be no other attempt, whatever the outcome. */
static bool attempt_once(struct job *job)
{
    struct run *run = job->run;
    struct outcome *outcome = &job->envelope->outcome;
    outcome->standard_output.limit = outcome->standard_error.limit = run->plan->request.limits.max_output;
    if (!job->parent) {
        run->cpu_spent = 0;
        task_table_release(job->tasks);
        job->tasks = NULL;
    }
    SCOPED_BUFFER struct buffer delegation = {0};
    uint64_t begun = 0;
    attempt_run(job, &delegation, &begun);
    /* The entry is a task, which has retries of its own: the top level is not run again. */
    bool delegates = delegation.length && !outcome->failure.type;
    if (delegates)
        task_delegate(job, buffer_slice(&delegation), begun);
    job->envelope->duration += begun ? larger(run_now(run), begun) - begun : 0;
    for (int stream = 1; stream <= 2; stream++)
        show(job, stream, capture_finish(capture_of(job, stream)));
    return !delegates;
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
    const struct plan *plan = run->plan;
    run->timeout = plan->launch.timeout;
    run->cpu = plan->launch.cpu;
    struct job job = {run,
                      .envelope = envelope,
                      .grants = &plan->grants,
                      .launch = plan->launch,
                      .run_frame = buffer_slice(&plan->run_frame),
                      .max_retries = plan->request.limits.max_retries,
                      .wait = {NEVER, run->options->cancel}};
    job_run(&job);
    task_table_release(job.tasks);
}
