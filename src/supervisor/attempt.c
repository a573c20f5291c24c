/* The holder keeps the time limits itself, to a fraction of a millisecond. The supervisor does not rely on that:
 * it watches the same limits by its own clocks, and kills a holder that overruns them. */
#include "supervisor/attempt.h"

#include "model/value.h"
#include "supervisor/claims.h"
#include "supervisor/verdict.h"

#define GRACE (250 * MILLISECOND)
/* For taking in the files and, with a module, for compiling it. */
#define SET_UP_TIME (10 * SECOND)
#define MODULE_SET_UP_TIME (60 * SECOND)

struct attempt {
    struct run *run;
    const struct engine *engine;
    struct outcome *outcome;
    struct sandbox *sandbox;
    struct frame_reader runner;
    struct claims claims;
    struct error error; /* why the supervisor itself ended it */

    bool started;
    uint64_t deadline;
    uint64_t cpu_start;
    uint64_t next_cpu_check;
    uint64_t files_size;
    uint64_t files_count;
};

static void start_clocks(struct attempt *attempt)
{
    const struct launch *launch = &attempt->run->plan->launch;
    uint64_t now = clock_now();
    attempt->started = true;
    attempt->deadline = now + launch->timeout + GRACE;
    attempt->cpu_start = attempt->engine->cpu_clock(attempt->sandbox);
    attempt->next_cpu_check = now + launch->cpu + GRACE;
}

static uint64_t cpu_used(const struct attempt *attempt)
{
    uint64_t clock = attempt->started ? attempt->engine->cpu_clock(attempt->sandbox) : 0;
    return clock - smaller(clock, attempt->cpu_start);
}

static bool check_clocks(struct attempt *attempt)
{
    const struct plan *plan = attempt->run->plan;
    uint64_t now = clock_now();
    if (now >= attempt->deadline)
        return verdict_on_limit(plan, ENDING_TIMEOUT, &attempt->error);
    if (now >= attempt->next_cpu_check) {
        uint64_t used = cpu_used(attempt);
        if (used >= plan->launch.cpu + GRACE)
            return verdict_on_limit(plan, ENDING_CPU, &attempt->error);
        attempt->next_cpu_check = now + plan->launch.cpu + GRACE - used;
    }
    return true;
}

static void show(struct attempt *attempt, int stream, struct slice bytes)
{
    const struct run_options *options = attempt->run->options;
    if (!options->on_output || bytes.length == 0)
        return;
    /* While a slow reader holds this thread, the holder's word that it ended in time waits unread. */
    uint64_t before = clock_now();
    options->on_output(options->context, stream, bytes.data, bytes.length);
    attempt->deadline += clock_now() - before;
}

static bool take_file(struct attempt *attempt, const struct event *event)
{
    /* The holder sends files only once the code has ended, and that takes time of its own. */
    if (attempt->files_count++ == 0) {
        attempt->deadline = larger(attempt->deadline, clock_now() + SET_UP_TIME);
        attempt->next_cpu_check = NEVER;
    }
    attempt->files_size += event->bytes.length;
    if (!value_is_file_name(event->name) || attempt->files_size > MAX_FILES_SIZE ||
        attempt->files_count > MAX_FILES_COUNT)
        return fail(&attempt->error, ERROR_INTERNAL, "the sandbox's holder sent a file that it should not have");
    struct buffer *files = &attempt->outcome->files;
    json_next(files, NULL);
    json_write_string(files, event->name);
    buffer_append_byte(files, ':');
    value_write_bytes(files, event->bytes);
    return true;
}

static bool answer_call(struct attempt *attempt, struct frame *call)
{
    SCOPED_BUFFER struct buffer reply = {0};
    struct wait wait = {attempt->deadline, attempt->run->options->cancel};
    if (!broker_call(&attempt->run->broker, call, wait, &reply))
        return fail(&attempt->error, ERROR_CRASHED, "the code sent a malformed call to the host");
    if (reply.failed)
        return fail_no_memory(&attempt->error);
    return attempt->engine->send(attempt->sandbox, buffer_slice(&reply)) ||
           fail(&attempt->error, ERROR_CRASHED, "the code calls the host without reading its replies");
}

static bool take_runner_bytes(struct attempt *attempt, struct slice bytes)
{
    frame_reader_compact(&attempt->runner);
    buffer_append(&attempt->runner.bytes, bytes);
    if (attempt->runner.bytes.failed)
        return fail_no_memory(&attempt->error);
    struct frame frame;
    enum frame_status status = FRAME_WHOLE;
    while ((status = frame_reader_next(&attempt->runner, &frame)) == FRAME_WHOLE) {
        bool is_call = frame.type == FRAME_CALL && !attempt->claims.answered;
        if (!(is_call ? answer_call(attempt, &frame)
                      : claims_take(&attempt->claims, &frame, attempt->outcome, &attempt->error)) ||
            !check_clocks(attempt))
            return false;
    }
    return status == FRAME_PARTIAL || claims_refuse_size(&frame, &attempt->error);
}

/* False when the attempt is over. */
static bool take_event(struct attempt *attempt, const struct event *event)
{
    switch (event->type) {
    case EVENT_STARTED:
        start_clocks(attempt);
        return true;
    case EVENT_STDOUT:
        show(attempt, 1, capture_add(&attempt->outcome->standard_output, event->bytes));
        return true;
    case EVENT_STDERR:
        show(attempt, 2, capture_add(&attempt->outcome->standard_error, event->bytes));
        return true;
    case EVENT_CHANNEL:
        return take_runner_bytes(attempt, event->bytes);
    case EVENT_FILE:
        return take_file(attempt, event);
    case EVENT_DEADLINE:
        return true;
    case EVENT_WOKEN:
        return fail(&attempt->error, ERROR_CANCELLED, "the run was cancelled");
    case EVENT_ENDED:
    case EVENT_LOST:
    case EVENT_STALE:
        break;
    }
    return false;
}

static void watch(struct attempt *attempt, struct event *event)
{
    const struct plan *plan = attempt->run->plan;
    attempt->deadline = clock_now() + (plan->launch.module.length ? MODULE_SET_UP_TIME : SET_UP_TIME);
    attempt->next_cpu_check = NEVER;
    if (!attempt->engine->send(attempt->sandbox, buffer_slice(&plan->run_frame))) {
        fail(&attempt->error, ERROR_INTERNAL, "the code could not be sent to its sandbox");
        return;
    }
    do {
        struct wait wait = {smaller(attempt->deadline, attempt->next_cpu_check), attempt->run->options->cancel};
        attempt->engine->next(attempt->sandbox, wait, event, &attempt->error);
    } while (take_event(attempt, event) && check_clocks(attempt));
}

static void conclude(struct attempt *attempt, const struct event *last)
{
    struct envelope *envelope = attempt->run->envelope;
    if (last->type == EVENT_ENDED) {
        envelope->cpu += last->report.cpu;
        envelope->fuel += last->report.fuel;
        envelope->ram = larger(envelope->ram, last->report.ram);
        verdict_on_report(attempt->run->plan, &last->report, &attempt->claims, attempt->outcome);
    } else {
        envelope->cpu += cpu_used(attempt);
        envelope->has_fuel = false;
        attempt->outcome->ended = ENDED_KILLED;
        outcome_fail(attempt->outcome, &attempt->error);
    }
}

static void tear_down(struct attempt *attempt)
{
    bool gone = attempt->engine->destroy(attempt->sandbox);
    attempt->outcome->teardown = gone ? TEARDOWN_VERIFIED : TEARDOWN_FAILED;
    if (!gone) {
        fail(&attempt->error, ERROR_TEARDOWN_FAILED, "the sandbox was killed, but was not seen to go");
        outcome_fail(attempt->outcome, &attempt->error);
    }
}

/* False if the code never reached a sandbox, through no fault of its own, and should go to another. */
static bool try_sandbox(struct run *run)
{
    const struct plan *plan = run->plan;
    struct attempt attempt = {run, run->supervisor->engine, &run->envelope->outcome,
                              .runner.limit = MAX_FRAME_FROM_RUNNER,
                              .claims.entry_due = plan->request.entry.length > 0};
    if (wait_is_cancelled(run->options->cancel))
        fail(&attempt.error, ERROR_CANCELLED, "the run was cancelled");
    else
        attempt.sandbox = attempt.engine->start(run->supervisor->engine_state, plan->source.language, &plan->launch,
                                                plan->request.allow_weaker, run->options->cancel,
                                                &attempt.outcome->isolation, &attempt.error);
    if (!attempt.sandbox) {
        outcome_fail(attempt.outcome, &attempt.error);
        return true;
    }

    uint64_t begun = clock_now();
    struct event last = {.type = EVENT_LOST};
    watch(&attempt, &last);
    if (last.type != EVENT_STALE)
        conclude(&attempt, &last);
    tear_down(&attempt);
    run->envelope->duration += clock_now() - begun;
    buffer_free(&attempt.runner.bytes);
    show(&attempt, 1, capture_finish(&attempt.outcome->standard_output));
    show(&attempt, 2, capture_finish(&attempt.outcome->standard_error));
    return last.type != EVENT_STALE || attempt.outcome->failure.type;
}

void attempt_run(struct run *run)
{
    struct outcome *outcome = &run->envelope->outcome;
    outcome->standard_output.limit = outcome->standard_error.limit = run->plan->request.limits.max_output;
    /* Only a worker that was idle can be stale, and each of them is tried once. */
    while (!try_sandbox(run))
        outcome->teardown = TEARDOWN_NONE;
}
