#include <signal.h>
#include <sys/socket.h>

#include "engine/process/zygote/init/init.h"
#include "wire/files/upload.h"

/* Deno starts some threads of its own only when it needs them, and dies if it cannot. */
#define RUNTIME_THREADS 4
/* A runner ignores an interrupt that comes before it has started on the code. */
#define INTERRUPT_TICK (300 * MILLISECOND)
/* A short call's output is read once, at its end. */
#define FIRST_READ (2 * MILLISECOND)

void call_end(struct init *init, enum ending ending)
{
    if (init->call.report.ending == ENDING_NONE)
        init->call.report.ending = ending;
}

void call_fail(struct init *init)
{
    call_end(init, init->call.error.type == ERROR_INTERNAL ? ENDING_FAULT : ENDING_BROKE_RULE);
}

static void send_interrupt(struct init *init)
{
    if (init->copies.active->guest)
        kill(init->copies.active->guest, SIGINT);
    init->call.next_interrupt = clock_now() + INTERRUPT_TICK;
}

void call_interrupt(struct init *init, enum ending reason)
{
    if (!init_is_live(init)) {
        call_end(init, reason);
    } else if (!init->call.interruption) {
        init->call.interruption = reason;
        init->deadline = clock_now() + INTERRUPT_GRACE;
        relay_push(init);
        send_interrupt(init);
    }
}

void call_keep_time(struct init *init, uint64_t now)
{
    struct call *call = &init->call;
    if (now >= init->deadline && call->interruption)
        call_end(init, call->interruption);
    else if (now >= init->deadline)
        call_interrupt(init, ENDING_TIMEOUT);
    else if (call->interruption && now >= call->next_interrupt)
        send_interrupt(init);
}

void call_check_cpu(struct init *init)
{
    struct call *call = &init->call;
    uint64_t cpu = call->report.cpu;
    if (cpu >= call->limits.cpu)
        call_interrupt(init, ENDING_CPU);
    if (!call->interruption && cpu >= call->told_cpu + MILLISECOND && channel_unsent(&init->link) < MOST_UNSENT) {
        size_t mark = frame_begin(&init->link.out, FRAME_USAGE);
        frame_put_number(&init->link.out, call->told_cpu = cpu);
        frame_end(&init->link.out, mark);
    }
}

/* What is set once, however many calls there are. */
static bool set_up(struct init *init, const struct launch *launch)
{
    const struct meter *meter = &init->meter;
    uint64_t late_threads = init->space.zygote->blueprint.kind == TEMPLATE_DENO ? RUNTIME_THREADS : 0;
    init->settings = *launch;
    /* The kernel counts processes by user namespace, where the init is one of them. */
    init->most_tasks = launch->max_processes + meter->threads + late_threads;
    init->copies.active->ram = launch->ram;
    if (!space_set_disk(&init->space, launch->disk) || !runner_give_input(init->runner, launch->standard_input) ||
        !limits_apply(init, meter->guest) || !limits_bound(init))
        return fail_errno(&init->call.error, ERROR_INTERNAL, "cannot set the sandbox's limits");
    if (meter->is_alone)
        growth_watch(&init->growth, init->space.scratch, init_is_live(init));
    const struct order *order = init->space.order;
    for (size_t i = 0; i < order->mount_count; i++)
        if (order->mounts[i].is_writable && !order->mounts[i].is_for_rerun && !order->mounts[i].view_count)
            growth_watch(&init->growth, order->mounts[i].tree, init_is_live(init));
    meter_start(&init->meter);
    return limits_watch_view(init, 0) || fail_errno(&init->call.error, ERROR_INTERNAL, "cannot watch the mounts");
}

static bool take_up(struct init *init, const struct launch *launch)
{
    copies_discard(&init->copies, init->newborn);
    init->newborn = 0;
    if (!state_activate(init, launch->copy))
        return fail_errno(&init->call.error, ERROR_INTERNAL, "cannot change from one copy to another");
    struct copy *copy = init->copies.active;
    state_begin_operation(init);
    copy->ram = launch->ram;
    copy->has_been_used |= !launch->is_own;
    limits_bound(init);
    working_files_mark_output(&init->files, init->space.folder);
    growth_resume(&init->growth);
    if (copy->guest)
        return true;
    call_end(init, ENDING_LOST);
    return fail(&init->call.error, ERROR_TASK, "%s", *copy->loss ? copy->loss : "its process has died");
}

static bool copy_files_in(struct init *init, const struct launch *launch)
{
    for (struct frame fields = {.rest = launch->files}; fields.rest.length && !fields.broken;) {
        SCOPED_BUFFER struct buffer path = {0};
        struct slice name = frame_take_bytes(&fields);
        buffer_format(&path, "/sandbox/%.*s", (int)name.length, name.data);
        errno = upload_place(guest_files_of(init), buffer_slice(&path), frame_take_bytes(&fields));
        if (errno) {
            init->call.report.ending = errno == ENOSPC ? ENDING_DISK : ENDING_NONE;
            init->call.report.is_kept = init_is_live(init);
            return fail_errno(&init->call.error, ERROR_TASK, "cannot copy %.*s in", SHOWN(name));
        }
    }
    if (launch->files.length && launch->returns != RETURNS_OUTPUT)
        working_files_mark_given(&init->files, init->space.folder);
    return true;
}

/* The first call's are the sandbox's own, and Cloche's own calls leave those in force. */
static bool grant_hosts(struct init *init, const struct launch *launch, bool is_first)
{
    return (launch->is_own && !is_first) ||
           network_grant(init, is_first ? EGRESS_SETTINGS : EGRESS_INTERPRETER, launch->network) ||
           fail_errno(&init->call.error, ERROR_INTERNAL, "cannot give the sandbox its hosts");
}

void call_begin(struct init *init, const struct launch *launch)
{
    struct call *call = &init->call;
    bool is_first = !init->most_tasks;
    *call = (struct call){*launch, .is_rerunning = launch->rerun_time};
    call->has_begun = (is_first ? set_up : take_up)(init, launch) && !init->is_over &&
                      grant_hosts(init, launch, is_first) && copy_files_in(init, launch);
    if (init->is_over)
        return;
    /* Before the guest is given anything: a sandbox that dies without saying this has not run the code. */
    frame_put_raw(&init->link.out, FRAME_STARTED, (struct slice){0});
    init->is_over = is_first && !channel_flush(&init->link);
    limits_show_usage(init);
    if (call->error.type == ERROR_INTERNAL)
        call_fail(init);
    else
        state_wake(init);
    init->state = INIT_IN_CALL;
    init->meter.peak = 0;
    if (init->copies.active)
        relay_send_backlog(init);
    if (!call->has_begun)
        call_fail(init);
    uint64_t now = clock_now();
    init->deadline = add_saturating(now, call->is_rerunning ? launch->rerun_time : launch->timeout);
    init->tick = BUSY_TICK;
    init->next_tick = is_first ? now + BUSY_TICK : smaller(init->next_tick, now + BUSY_TICK);
    init->next_read = now + FIRST_READ;
}

static void enter_task(struct init *init)
{
    struct call *call = &init->call;
    relay_drain_output(init);
    if (!space_enter_task(&init->space, &call->error)) {
        call_fail(init);
        return;
    }
    if (call->limits.returns == RETURNS_TASK_CHANGES)
        working_files_mark_given(&init->files, init->space.folder);
    call->is_rerunning = false;
    init->deadline = smaller(init->deadline, add_saturating(clock_now(), call->limits.timeout));
    frame_put_raw(&init->link.out, FRAME_ENTERED, (struct slice){0});
    send(init->runner->line, &(char){RUNNER_ENTERING_TASK}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void call_take_word(struct init *init)
{
    struct call *call = &init->call;
    char word = 0;
    pid_t sender = 0;
    ssize_t count = interpreter_hear(init, &word, &sender);
    if (count == 0 || (count < 0 && errno != EAGAIN)) {
        close_fd(&init->runner->line);
    } else if (word == RUNNER_FINISHED) {
        call->report.is_kept = init_is_live(init) && call->report.ending == ENDING_NONE;
        call_end(init, call->interruption ? call->interruption : ENDING_FINISHED);
    } else if (word == RUNNER_ENTERING_TASK && call->is_rerunning) {
        enter_task(init);
    } else if (word == RUNNER_READY && init_is_live(init) && sender != init->meter.guest &&
               !meter_is_parked(&init->meter, sender)) {
        init->newborn = sender;
    } else if (count > 0) {
        fail(&call->error, ERROR_CRASHED, "it wrote to a descriptor that it did not open");
        call_end(init, ENDING_TRAPPED);
    }
}

static void measure(struct init *init)
{
    struct call *call = &init->call;
    struct report *report = &call->report;
    uint64_t memory = meter_note_peak(&init->meter);
    if (init_is_live(init))
        report->held = (report->is_kept ? memory : 0) + smaller(meter_scratch_used(&init->meter), call->limits.disk);
    limits_charge(init);
    report->ram = smaller(init->meter.peak, call->limits.ram);
}

static void send_files(struct init *init)
{
    struct report *report = &init->call.report;
    bool ended_by_itself = report->ending == ENDING_FINISHED || report->ending == ENDING_EXITED;
    if (!working_files_send(&init->files, init->space.folder, &init->call.limits, &init->link) && ended_by_itself)
        report->ending = ENDING_FILES;
    else if (ended_by_itself && !limits_check_disk(init))
        report->ending = ENDING_DISK;
}

/* A runner that has failed its open calls to the host reads no more until it is continued. */
static void forget_replies(struct init *init, bool is_stopped)
{
    pid_t guest = init->copies.active->guest;
    if (init->settings.background)
        return;
    relay_discard(init);
    if (!is_stopped && guest)
        kill(guest, SIGCONT);
}

void call_conclude(struct init *init)
{
    struct report *report = &init->call.report;
    if (report->is_kept && clock_now() >= init->next_sample)
        limits_sample(init);
    init->is_over |=
        !init_is_live(init) || report->ending == ENDING_FAULT || (init->meter.is_alone && !report->is_kept);
    bool freezes = !init->is_over && !state_wants_awake(init);
    if (freezes)
        copies_stop(&init->copies);
    else if (!init->is_over && init->newborn > 1 && !init->meter.is_alone)
        kill(init->newborn, SIGSTOP);
    measure(init);
    if (init->is_over)
        deaths_kill_all(init);
    else if (!report->is_kept)
        interpreter_discard(init);
    relay_drain_output(init);
    relay_drain_channel(init);
    network_revoke(init, init->call.limits.copy, EGRESS_INTERPRETER, init->call.limits.is_own ? NULL : &init->link.out);
    send_files(init);
    report->is_kept &= !init->is_over;
    report->stays = !report->is_kept && !init->is_over;
    if (!init->is_over) {
        forget_replies(init, freezes);
        init->state = INIT_AWAKE;
        if (freezes)
            state_note_frozen(init);
    }
    report->detail = slice_of(init->call.error.message);
    report_write(&init->link.out, report);
    init->is_over |= !channel_flush(&init->link);
    init->last_used = clock_now();
    init->needs_review = true;
}
