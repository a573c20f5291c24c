#include "supervisor/attempt.h"

#include "broker/mount_server.h"
#include "supervisor/calls.h"
#include "supervisor/mount_writes.h"
#include "supervisor/replay/recorder.h"
#include "supervisor/returned_files.h"
#include "supervisor/sandbox/background.h"
#include "supervisor/sandbox/copy_back.h"
#include "supervisor/tasks/tasks.h"
#include "supervisor/traffic.h"
#include "supervisor/verdict.h"
#include "supervisor/watch.h"

struct attempt {
    struct job *job;
    const struct engine *engine;
    struct outcome *outcome;
    struct container *container;
    struct watch watch;
    struct frame_reader runner;
    struct claims claims;
    struct calls calls;
    struct network_user user;
    struct pod *pod;
    struct sandbox *live; /* NULL for a one-shot run */
    struct track *track;  /* for a recorded run */
    bool is_interrupted;
    bool has_ended;
    bool was_answered_late; /* a call outlasted the run's time, which the init may not have noticed yet */
    struct buffer state;    /* as it arrives */
    struct buffer *delegation;
    struct returned_files files;
    bool is_rerunning;
    struct error error; /* why the supervisor itself ended it */
};

static bool send_frame(struct attempt *attempt, enum frame_type type, const struct buffer *payload)
{
    if (payload->failed)
        return fail_no_memory(&attempt->error);
    return attempt->engine->send(attempt->container, type, buffer_slice(payload)) ||
           fail(&attempt->error, ERROR_CRASHED, "the code calls the host without reading its replies");
}

/* A live sandbox is given the chance to keep its state. A call of Cloche's own has as long to finish, but is not
 * interrupted, since a fork that is half made belongs to nobody. */
static bool take_cancellation(struct attempt *attempt)
{
    if (!attempt->live || !(attempt->job->run->options->is_own ||
                            attempt->engine->send(attempt->container, FRAME_INTERRUPT, (struct slice){0})))
        return fail(&attempt->error, ERROR_CANCELLED, "the run was cancelled");
    attempt->is_interrupted = true;
    watch_hurry(&attempt->watch);
    return true;
}

/* False if the sandbox is to be killed. */
static bool may_go_on(struct attempt *attempt)
{
    struct run *run = attempt->job->run;
    if (!attempt->job->parent && run->streaming.has_diverged)
        return fail(&attempt->error, ERROR_TASK, "the code has not printed what it did before it moved");
    return move_check(run, &attempt->error) && watch_check(&attempt->watch, &attempt->error);
}

static bool send_reply(void *context, const struct buffer *reply)
{
    struct attempt *attempt = context;
    bool is_background = background_is_served(attempt->live);
    /* It may be a thread's, which goes on whatever becomes of this run. */
    if (is_background && (reply->failed || !background_reply(attempt->live, buffer_slice(reply))))
        return fail(&attempt->error, ERROR_CRASHED, "the code calls the host without reading its replies");
    if (attempt->has_ended)
        return true;
    /* A call that failed for being cancelled is not the code's to catch. */
    if (wait_is_cancelled(attempt->job->wait.cancel))
        return attempt->is_interrupted || take_cancellation(attempt);
    attempt->was_answered_late |=
        !attempt->claims.answered && run_now(attempt->job->run) >= watch_deadline_for_calls(&attempt->watch);
    /* A task or a compiler may have spent what was left of the run's CPU time. */
    return may_go_on(attempt) && (is_background || send_frame(attempt, FRAME_CHANNEL, reply));
}

static bool take_file(struct attempt *attempt, const struct event *event)
{
    struct frame frame = {event->type == EVENT_FILE ? FRAME_FILE : FRAME_FILE_OMITTED, event->bytes};
    if (attempt->files.count == 0)
        watch_wind_down(&attempt->watch);
    return returned_files_take(&attempt->files, attempt->job, frame, &attempt->error);
}

static bool take_mount_call(struct attempt *attempt, struct slice payload)
{
    SCOPED_BUFFER struct buffer reply = {0};
    if (!mount_server_answer(&attempt->pod->mounts, payload, &reply))
        return fail(&attempt->error, ERROR_INTERNAL, "the sandbox's init made a malformed call on a mount");
    if (attempt->pod->mounts.had_effect)
        move_forbid(attempt->job->run, OBSTACLE_WRITE);
    return send_frame(attempt, FRAME_MOUNT_REPLY, &reply);
}

static bool take_state(struct attempt *attempt, struct slice bytes)
{
    struct job *job = attempt->job;
    if (attempt->live)
        return claims_refuse(&attempt->error);
    uint64_t most = smaller(job->launch.ram + job->launch.disk + 64 * MEGABYTE, GIGABYTE);
    if (job->parent || attempt->state.length + bytes.length > most || job->run->state_size > 2 * most) {
        fail(&attempt->error, ERROR_MEMORY_LIMIT, "the top level holds too much for its tasks to start from");
        return with_hint(&attempt->error, "load large data inside a task; the limit is ram and disk together, or 1 GB");
    }
    buffer_append(&attempt->state, bytes);
    return !attempt->state.failed || fail_no_memory(&attempt->error);
}

static bool take_gap(struct attempt *attempt, struct frame *frame)
{
    struct gap gap;
    if (!attempt->engine->reports_gaps || !gap_read(frame->rest, &gap))
        return claims_refuse(&attempt->error);
    if (move_ask(attempt->job, &gap))
        return move_check(attempt->job->run, &attempt->error);
    claims_note_gap(&attempt->claims, &gap);
    return true;
}

static bool take_runner_frame(void *context, struct frame *frame)
{
    struct attempt *attempt = context;
    struct job *job = attempt->job;
    if (attempt->track)
        track_take_frame(attempt->track, frame);
    if (attempt->is_rerunning)
        return claims_refuse(&attempt->error);
    bool is_late = attempt->claims.answered;
    if (is_late && background_is_served(attempt->live) && frame->type != FRAME_CALL)
        return frame->type == FRAME_DISPLAY || claims_refuse(&attempt->error);
    switch (is_late && !background_is_served(attempt->live) ? FRAME_NONE : frame->type) {
    case FRAME_RECORD:
        return attempt->engine->runs_processes ? take_state(attempt, frame->rest) : claims_refuse(&attempt->error);
    case FRAME_CALL:
        return calls_start(&attempt->calls, frame, watch_deadline_for_calls(&attempt->watch), &attempt->error);
    case FRAME_GAP:
        return take_gap(attempt, frame);
    case FRAME_SEALED:
        attempt->calls.may_read_sources = false;
        return true;
    case FRAME_TASKS:
        return task_table_declare(job, frame->rest, &attempt->state, &attempt->error);
    case FRAME_DELEGATED:
        attempt->claims.answered = true;
        attempt->outcome->ended = ENDED_RETURNED;
        buffer_append(attempt->delegation, frame->rest);
        return (!job->parent && job->tasks && attempt->delegation->length) || claims_refuse(&attempt->error);
    default:
        return claims_take(&attempt->claims, frame, attempt->outcome, &attempt->error);
    }
}

static bool send_code(struct attempt *attempt, struct slice frames)
{
    return attempt->engine->send(attempt->container, FRAME_CHANNEL, frames) ||
           fail(&attempt->error, ERROR_INTERNAL, "the code could not be sent to its sandbox");
}

static bool send_rerun(struct attempt *attempt)
{
    SCOPED_BUFFER struct buffer record = {0};
    frame_put_raw(&record, FRAME_RERUN, attempt->job->record);
    attempt->is_rerunning = true;
    return send_frame(attempt, FRAME_CHANNEL, &record) &&
           send_code(attempt, buffer_slice(&attempt->job->run->spec->run_frame));
}

/* The task's arguments, and its grants, are kept from the sandbox until it has lost the top level's mounts. */
static bool enter_task(struct attempt *attempt)
{
    if (!attempt->is_rerunning)
        return fail(&attempt->error, ERROR_INTERNAL, "the sandbox's init broke the protocol");
    attempt->is_rerunning = false;
    watch_enter_task(&attempt->watch);
    return traffic_attach(attempt->job, attempt->pod, &attempt->user, &attempt->error) &&
           send_code(attempt, attempt->job->run_frame);
}

/* False when the attempt is over. */
static bool take_event(struct attempt *attempt, const struct event *event)
{
    if (attempt->track)
        track_take_event(attempt->track, event);
    switch (event->type) {
    case EVENT_STARTED:
        watch_start(&attempt->watch);
        return true;
    case EVENT_STDOUT:
    case EVENT_STDERR:
        job_print(attempt->job, event->type == EVENT_STDOUT ? 1 : 2, event->bytes);
        return true;
    case EVENT_CHANNEL:
        return claims_read(&attempt->runner, event->bytes, take_runner_frame, attempt, &attempt->error);
    case EVENT_FILE:
    case EVENT_OMITTED:
        return take_file(attempt, event);
    case EVENT_MOUNT:
        return take_mount_call(attempt, event->bytes);
    case EVENT_STATE:
        return take_state(attempt, event->bytes);
    case EVENT_REFUSED:
        return traffic_take_refusal(attempt->job, &attempt->user, event->bytes) ||
               fail(&attempt->error, ERROR_INTERNAL, "the sandbox's init broke the protocol");
    case EVENT_HOT:
        move_ask_for_speed(attempt->job);
        return true;
    case EVENT_ENTERED:
        return enter_task(attempt);
    case EVENT_WOKEN:
        return calls_collect(&attempt->calls);
    case EVENT_DEADLINE:
        return true;
    case EVENT_CANCELLED:
        return take_cancellation(attempt);
    case EVENT_TAPE:
    case EVENT_DONE:
        return (event->type == EVENT_TAPE && attempt->track) ||
               fail(&attempt->error, ERROR_INTERNAL, "the sandbox's init broke the protocol");
    case EVENT_ENDED:
    case EVENT_LOST:
    case EVENT_STALE:
        break;
    }
    return false;
}

static void follow(struct attempt *attempt, struct event *event)
{
    struct job *job = attempt->job;
    if (!(job->record.length ? send_rerun(attempt)
                             : traffic_attach(job, attempt->pod, &attempt->user, &attempt->error) &&
                                   send_code(attempt, job->run_frame)))
        return;
    do {
        if (!job->parent && streaming_is_due(&job->run->streaming))
            streaming_review(job->run, move_hot_fuel(job) ? watch_cpu_used(&attempt->watch) : 0);
        uint64_t release = job->parent ? NEVER : streaming_deadline(&job->run->streaming);
        struct wait wait = {smaller(release, watch_next_check(&attempt->watch)),
                            attempt->is_interrupted ? -1 : job->wait.cancel, attempt->calls.wake};
        attempt->engine->next(attempt->container, wait, event, &attempt->error);
    } while (take_event(attempt, event) && may_go_on(attempt));
}

static void conclude(struct attempt *attempt, const struct event *last)
{
    struct envelope *envelope = attempt->job->envelope;
    const struct report *heard = last->type == EVENT_ENDED ? &last->report : NULL;
    uint64_t cpu = watch_finish(&attempt->watch, heard);
    envelope->cpu += cpu;
    if (attempt->track)
        track_end(attempt->track, heard, cpu);
    if (last->type == EVENT_ENDED) {
        envelope->fuel += last->report.fuel;
        envelope->ram = larger(envelope->ram, last->report.ram);
        envelope->held = smaller(last->report.held, attempt->job->launch.ram + attempt->job->launch.disk);
        struct report report = last->report;
        if (attempt->was_answered_late && (report.ending == ENDING_FINISHED || report.ending == ENDING_EXITED))
            report.ending = ENDING_TIMEOUT;
        verdict_on_report(attempt->job, &report, &attempt->claims, attempt->outcome);
        /* Mostly for want of stack, of which a native one may have enough. */
        if (report.ending == ENDING_TRAPPED)
            move_ask(attempt->job, &(struct gap){"the wasm engine's interpreter crashed"});
    } else {
        envelope->has_fuel = false;
        attempt->outcome->ended = ENDED_KILLED;
        outcome_fail(attempt->outcome, &attempt->error);
    }
    gap_fail(&attempt->claims.gap, move_hint(attempt->job->run), attempt->outcome);
    if (attempt->is_interrupted && attempt->outcome->failure.type) {
        verdict_on_limit(attempt->job, ENDING_INTERRUPTED, &attempt->error);
        outcome_stop(attempt->outcome, &attempt->error);
    }
}

/* What a live sandbox has left after a call. A guest that is still running loses only its interpreter, if it can. */
static void settle(struct attempt *attempt, const struct event *last)
{
    struct sandbox *sandbox = attempt->live;
    struct pod *pod = attempt->pod;
    struct report report = last->report;
    bool is_running = last->type != EVENT_ENDED && last->type != EVENT_LOST && last->type != EVENT_STALE;
    bool has_reported = is_running ? (pod->members > 1 || pod->engine->restart) && pod_abandon(pod, &report)
                                   : last->type == EVENT_ENDED && report.ending != ENDING_FAULT;
    if (has_reported && report.is_kept && !is_running)
        return;
    /* An abandoned call may have ended by itself first. */
    if (has_reported && pod->engine->restart && (report.stays || report.is_kept)) {
        sandbox->has_lost_interpreter = true;
        return;
    }
    if (!has_reported || pod->members == 1) {
        pod_destroy(pod);
    } else if (!report.is_kept) {
        sandbox->contents.is_in_pod = false;
        pod->members--;
    }
    /* A spare that died before its first call is replaced. */
    if (last->type != EVENT_STALE)
        sandbox_lose(sandbox, "lost its state in an earlier call");
}

/* False if it has ended without evidence. Of a copy that leaves others behind, that is the init's report. */
static bool put_away(struct attempt *attempt, const struct event *last)
{
    struct outcome *outcome = attempt->outcome;
    bool is_by_report = attempt->pod->members > 1 ||
                        (attempt->engine->ends_by_report && attempt->engine->ends_by_report(attempt->container));
    outcome->evidence = is_by_report ? "report" : "pidfd";
    if (attempt->live) {
        settle(attempt, last);
        sandbox_describe(attempt->live, outcome);
    } else {
        pod_destroy(attempt->pod);
    }
    if (!attempt->live || attempt->live->why_gone)
        outcome->teardown = attempt->pod->was_not_seen_to_go ? TEARDOWN_FAILED : TEARDOWN_VERIFIED;
    return !attempt->pod->was_not_seen_to_go;
}

/* What a failure has left is worth having where it is only to be reviewed. */
static bool takes_changes(const struct attempt *attempt)
{
    return !attempt->outcome->failure.type ||
           (attempt->outcome->ended != ENDED_KILLED && attempt->outcome->failure.type != ERROR_TEARDOWN_FAILED &&
            mounts_are_private(attempt->pod->changes.mounts));
}

/* A one-shot run's changes are written only once its machine has gone. A live machine that lies is not kept. */
static void collect_changes(struct attempt *attempt, struct event *last)
{
    struct pod *pod = attempt->pod;
    struct job *job = attempt->job;
    struct error *error = &attempt->error;
    if (!attempt->engine->collect || !takes_changes(attempt) || !mounts_are_writable(pod->changes.mounts) ||
        (attempt->live ? pod_copy_back(pod, job->wait.cancel, &job->envelope->had_effect, error)
                       : attempt->engine->collect(attempt->container, job->wait.cancel, &pod->changes, error)))
        return;
    if (!attempt->live)
        mount_changes_drop(&pod->changes);
    outcome_fail(attempt->outcome, error);
    if (!attempt->live || error->type == ERROR_CRASHED || error->type == ERROR_SANDBOX_GONE)
        last->type = EVENT_LOST;
}

static void apply_changes(struct attempt *attempt, struct mount_changes *changes)
{
    if (changes->count && takes_changes(attempt)) {
        attempt->job->envelope->had_effect = true;
        if (!attempt->engine->apply(changes, &attempt->error))
            outcome_fail(attempt->outcome, &attempt->error);
    }
    mount_changes_drop(changes);
}

static void tear_down(struct attempt *attempt, const struct event *last)
{
    struct job *job = attempt->job;
    bool gone = put_away(attempt, last);
    attempt->has_ended = true;
    if (background_is_served(attempt->live) && attempt->outcome->state == STATE_KEPT)
        calls_finish(&attempt->calls, job->wait.cancel);
    calls_end(&attempt->calls);
    bool has_ended_itself = attempt->outcome->ended != ENDED_KILLED;
    traffic_end(job, &attempt->user, attempt->live ? 0 : COLLECT_CLOSES | (has_ended_itself ? COLLECT_DRAINS : 0));
    job->envelope->had_effect |= attempt->pod->mounts.had_effect;
    buffer_free(&attempt->runner.bytes);
    buffer_free(&attempt->state);
    if (!gone) {
        job->run->has_lost_sandbox = true;
        attempt->outcome->failure.type = ERROR_TEARDOWN_FAILED;
    }
}

static struct container *start(struct attempt *attempt, struct network *network)
{
    struct job *job = attempt->job;
    struct run *run = job->run;
    struct launch launch = job->launch;
    uint64_t left = job_time_left(job);
    /* A task has only what its caller has left. */
    uint64_t timeout = smaller(launch.timeout, left);
    launch.timeout = timeout;
    launch.hot_fuel = move_hot_fuel(job);
    launch.cpu = run->cpu - smaller(run->cpu, run->cpu_spent);
    launch.rerun_time = smaller(launch.rerun_time, larger(1, left));
    if (run->broker.park.may_park) {
        launch.timeout = NEVER;
        launch.rerun_time = launch.rerun_time ? NEVER : 0;
    }
    if (wait_is_cancelled(job->wait.cancel)) {
        fail(&attempt->error, ERROR_CANCELLED, "the run was cancelled");
        return NULL;
    }
    if (run->recorder && !(attempt->track = track_begin(job, &launch))) {
        fail_no_memory(&attempt->error);
        return NULL;
    }
    SCOPED_BUFFER struct buffer for_init = {0};
    if (!traffic_begin(job, network, EGRESS_INTERPRETER, &attempt->user, &for_init, &attempt->error))
        return NULL;
    launch.network = buffer_slice(&for_init);
    struct recipe recipe = run->spec->recipe;
    recipe.ram = launch.ram;
    recipe.is_rerun = job->record.length;
    recipe.rerun_mounts = recipe.is_rerun ? recipe.mounts : (struct mount_list){0};
    recipe.mounts = (struct mount_list){job->grants->mounts, job->grants->mount_count};
    struct pod *pod = attempt->pod;
    if (launch.background)
        pod->has_run_between_calls = true;
    if (pod->container)
        attempt->engine->resume(pod->container, &launch);
    else
        pod->container =
            attempt->engine->start(run->engine_state, &recipe, &launch, job->wait.cancel, &pod->hold, &attempt->error);
    if (attempt->live)
        mount_server_begin_call(&pod->mounts, false);
    /* Only now, since a template may have taken long to warm. */
    attempt->watch = watch_make(job, timeout);
    job->envelope->had_effect |= pod->hold.may_write_unseen;
    attempt->outcome->isolation = pod->hold.isolation;
    job->envelope->limits = pod->hold.limits;
    return pod->container;
}

/* False if the code never reached a sandbox, through no fault of its own, and should go to another. */
static bool try_sandbox(struct job *job, struct buffer *delegation, uint64_t *begun)
{
    struct sandbox *live = job->run->sandbox;
    struct pod own = {job->run->engine,
                      {job->grants, job->launch.disk, &job->run->mount_usage, &job->run->supervisor->open_files},
                      PTHREAD_MUTEX_INITIALIZER,
                      .members = 1,
                      .changes = mount_changes_make((struct mount_list){job->grants->mounts, job->grants->mount_count},
                                                    job->launch.disk)};
    struct pod *pod = live ? live->contents.pod : &own;
    __attribute__((cleanup(network_close))) struct network own_network = {0};
    struct attempt attempt = {
        job,
        job->run->engine,
        &job->envelope->outcome,
        .runner.limit = MAX_FRAME_FROM_RUNNER,
        .claims.entry_due = job->parent || job->run->spec->request.entry.length,
        .pod = pod,
        .live = live,
        .delegation = delegation,
    };
    attempt.calls = (struct calls){job, send_reply, &attempt,
                                   .may_read_sources = !job->parent && !job->launch.module.length, &attempt.user};
    attempt.container = start(&attempt, live ? &live->network : &own_network);
    attempt.watch.container = attempt.container;
    if (!attempt.container) {
        job->run->has_lost_sandbox |= attempt.error.type == ERROR_TEARDOWN_FAILED;
        outcome_fail(attempt.outcome, &attempt.error);
        traffic_end(job, &attempt.user, 0);
        return true;
    }
    *begun = run_now(job->run);
    struct timespec since = clock_timespec(clock_read(CLOCK_REALTIME_COARSE));
    struct event last = {.type = EVENT_LOST};
    follow(&attempt, &last);
    if (pod->has_started && (last.type == EVENT_STALE || (last.type == EVENT_LOST && !attempt.watch.is_counting))) {
        last.type = EVENT_LOST;
        fail(&attempt.error, ERROR_SANDBOX_GONE, "the sandbox has died since its last call");
    }
    if (last.type != EVENT_STALE) {
        conclude(&attempt, &last);
        collect_changes(&attempt, &last);
    }
    tear_down(&attempt, &last);
    mount_writes_explain(job, pod->mounts.usage, since);
    apply_changes(&attempt, &own.changes);
    pod->has_started |= last.type != EVENT_STALE;
    return last.type != EVENT_STALE || attempt.outcome->failure.type;
}

void attempt_run(struct job *job, struct buffer *delegation, uint64_t *begun)
{
    /* Only a worker or a sandbox that was idle can be stale, and each of them is tried once. */
    while (!try_sandbox(job, delegation, begun))
        job->envelope->outcome.teardown = TEARDOWN_NONE;
}
