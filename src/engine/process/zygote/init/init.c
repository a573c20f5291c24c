#include "engine/process/zygote/init/init.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>

#include "base/tree.h"
#include "confine/confine.h"
#include "confine/helper.h"
#include "engine/process/zygote/init/naming.h"

#define IDLE_TICK (50 * MILLISECOND)
/* Measuring may take this part of the init's time, up to the longest tick. */
#define MEASURING_SHARE 20
#define LONGEST_TICK (250 * MILLISECOND)

enum {
    LINK = RELAY_FD_COUNT,
    LINE,
    DEATHS,
    STREAMS,
    NETWORK,
    WATCHED_COUNT
};

static bool watch_deaths(struct init *init)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    if (!has_namespaces(init->space.zygote))
        return runner_make_pipe(&init->deaths, &init->entry.fds[FORK_STATUS]);
    /* A live sandbox is stopped after each call, which is no news. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    init->deaths = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    return init->deaths >= 0 && sigprocmask(SIG_BLOCK, &children, NULL) == 0;
}

static bool open_meter(struct init *init)
{
    struct meter *meter = &init->meter;
    meter->proc = init->space.proc;
    meter->is_alone = !has_namespaces(init->space.zygote);
    meter->scratch = meter->is_alone ? -1 : init->space.scratch;
    init->runner->first = meter->guest;
    if (init->entry.filters & FILTER_NAMES)
        naming_try(init);
    return meter_open(meter) && copies_open(&init->copies, &init->space, meter, init->runner) &&
           (!meter->is_alone || (init->guest = (int)syscall(SYS_pidfd_open, meter->guest, 0)) >= 0);
}

static bool make_sandbox(struct init *init, struct error *error)
{
    struct order *order = init->space.order;
    init->entry = fork_request_make();
    init->entry.is_spare = order->is_spare;
    init->entry.fds[FORK_CGROUP] = take_fd(&order->cgroup[CGROUP_JOIN]);
    init->entry.fds[FORK_CPU_CGROUP] = take_fd(&order->cgroup[CGROUP_JOIN_CPU]);
    if (!space_open(&init->space, &init->entry, error))
        return false;
    if (!watch_deaths(init) || !meter_bound(&init->meter, 0) ||
        (has_namespaces(init->space.zygote) && !network_open(init)))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a sandbox");
    if (!interpreter_start(init, error))
        return false;
    /* An interpreter may connect or listen as it starts. */
    while (wait_for(init->runner->line, POLLIN, (struct wait){NEVER, init->link.socket, init->ways.events}) ==
           WAIT_WOKEN)
        network_serve(init);
    return (init->meter.guest = interpreter_hear_ready(init, error)) &&
           (open_meter(init) || fail_errno(error, ERROR_INTERNAL, "cannot measure the guest"));
}

/* With the pidfds that will show the sandbox gone, and the socket on which it takes streams. */
static bool greet(struct init *init)
{
    SCOPED_BUFFER struct buffer out = {0};
    SCOPED_FD int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    SCOPED_FD int listener = streams_open(&init->streams);
    frame_put_raw(&out, FRAME_READY, (struct slice){0});
    return self >= 0 && listener >= 0 && parcel_send(init->link.socket, &out, (int[]){self, listener, init->guest}, 3);
}

static void take_start(struct init *init, struct frame *frame)
{
    struct launch launch;
    if (launch_read(frame, &launch))
        call_begin(init, &launch);
    else
        init->is_over = true;
}

/* The call ended by itself meanwhile, but the supervisor has given its interpreter up. */
static void take_late_abandonment(struct init *init)
{
    if (state_activate(init, init->call.limits.copy))
        interpreter_stop(init, ENDING_INTERRUPTED);
    else
        init->is_over = true;
}

static void take_frame(struct init *init, struct frame *frame)
{
    bool is_in_call = init->state == INIT_IN_CALL;
    const struct copy *active = init->copies.active;
    if (frame->type == FRAME_CPU_SPENT) {
        limits_spend_total_cpu(init);
    } else if (frame->type == FRAME_CHANNEL) {
        bool is_awaited =
            is_in_call || (init->settings.background && active && active->number == init->call.limits.copy);
        if (is_awaited && init->call.has_begun && init->runner->users && !init->runner->has_closed_channel)
            buffer_append(&init->runner->channel.out, frame->rest);
    } else if (is_in_call && frame->type == FRAME_ABANDON) {
        call_end(init, ENDING_INTERRUPTED);
    } else if (is_in_call && (frame->type == FRAME_INTERRUPT || frame->type == FRAME_TIME_UP)) {
        call_interrupt(init, frame->type == FRAME_INTERRUPT ? ENDING_INTERRUPTED : ENDING_TIMEOUT);
    } else if (!is_in_call && frame->type == FRAME_START) {
        take_start(init, frame);
    } else if (!is_in_call && frame->type == FRAME_CONTROL) {
        control_take(init, frame);
    } else if (frame->type == FRAME_ABANDON) {
        take_late_abandonment(init);
    }
}

static bool has_ended_call(const struct init *init)
{
    return init->state == INIT_IN_CALL && init->call.report.ending != ENDING_NONE;
}

static void take_frames(struct init *init)
{
    for (struct frame frame; !init->is_over && init->state != INIT_STARTING;) {
        if (has_ended_call(init))
            call_conclude(init);
        else if (frame_reader_next(&init->link.in, &frame) == FRAME_WHOLE)
            take_frame(init, &frame);
        else
            break;
    }
    /* The wait may be long, and the last frame may have been large. */
    if (init->state != INIT_IN_CALL)
        frame_reader_compact(&init->link.in);
}

/* What has used no CPU time has taken no memory either. */
static void tick(struct init *init, uint64_t now)
{
    if (init->state == INIT_FROZEN) {
        state_check_frozen(init);
        init->tick = smaller(2 * init->tick, LONGEST_TICK);
    } else {
        limits_charge(init);
        bool has_run = init->meter.has_run;
        overlays_refresh(&init->space.overlays);
        if (init->state == INIT_IN_CALL)
            call_check_cpu(init);
        if (has_run)
            limits_sample(init);
        limits_show_usage(init);
        streams_note_tick(&init->streams);
        init->tick = has_run ? BUSY_TICK : smaller(2 * init->tick, IDLE_TICK);
    }
    init->next_tick = now + larger(init->tick, smaller((clock_now() - now) * MEASURING_SHARE, LONGEST_TICK));
}

static bool is_busy(const struct init *init)
{
    return init->state == INIT_IN_CALL || init->state == INIT_STARTING;
}

static uint64_t expiry(const struct init *init)
{
    bool is_in_use = is_busy(init) || streams_are_supervised(&init->streams);
    return is_in_use ? NEVER : add_saturating(init->last_used, init->settings.idle_timeout);
}

static bool wait_for_work(const struct init *init, struct pollfd *watched)
{
    uint64_t now = clock_now();
    bool takes_more = init->state != INIT_IN_CALL || channel_unsent(&init->runner->channel) < MOST_UNSENT;
    relay_watch(init, watched, now);
    watched[LINK] = (struct pollfd){init->link.socket,
                                    (short)((takes_more ? POLLIN : 0) | (channel_unsent(&init->link) ? POLLOUT : 0))};
    watched[LINE] = (struct pollfd){is_busy(init) ? init->runner->line : -1, POLLIN};
    watched[DEATHS] = (struct pollfd){init->deaths, POLLIN};
    watched[STREAMS] = (struct pollfd){init->streams.events, POLLIN};
    watched[NETWORK] = (struct pollfd){init->ways.events ? init->ways.events : -1, POLLIN};
    const uint64_t times[] = {init->next_tick, expiry(init), streams_next_due(&init->streams),
                              is_busy(init) ? init->deadline : NEVER, now < init->next_read ? init->next_read : NEVER};
    uint64_t until = NEVER;
    for (size_t i = 0; i < COUNT_OF(times); i++)
        until = smaller(until, times[i]);
    struct timespec left = clock_timespec(until - smaller(until, now));
    return ppoll(watched, WATCHED_COUNT, &left, NULL) >= 0 || errno == EINTR;
}

static void serve_events(struct init *init, const struct pollfd *watched)
{
    uint64_t now = clock_now();
    relay_serve(init, watched, now);
    if (init->state == INIT_IN_CALL && watched[LINE].revents)
        call_take_word(init);
    else if (init->state == INIT_STARTING && (watched[LINE].revents || now >= init->deadline))
        control_finish_restart(init);
    if (has_ended_call(init))
        return;
    if (watched[DEATHS].revents)
        deaths_take(init);
    if (init->state == INIT_IN_CALL)
        call_keep_time(init, now);
    if (now >= init->next_tick && !has_ended_call(init))
        tick(init, now);
    if (watched[STREAMS].revents)
        streams_serve(init);
    if (watched[NETWORK].revents)
        network_serve(init);
    streams_serve_due(init, now);
    init->is_over |= now >= expiry(init) && !(watched[LINK].revents & POLLIN);
}

/* False once the sandbox is to end, or the supervisor has gone. */
static bool turn(struct init *init)
{
    struct pollfd watched[WATCHED_COUNT];
    take_frames(init);
    if (!init->is_over && !is_busy(init))
        state_settle(init);
    relay_push(init);
    if (init->is_over || !channel_push(&init->link) || !wait_for_work(init, watched) ||
        watched[LINK].revents & (POLLHUP | POLLERR) || (watched[LINK].revents & POLLIN && !channel_pull(&init->link)))
        return false;
    serve_events(init, watched);
    return true;
}

static void serve(struct init *init)
{
    struct error error = {0};
    struct frame frame;
    if (!make_sandbox(init, &error)) {
        (void)helper_announce(&init->link, 0, &error);
        return;
    }
    /* A guest that dies meanwhile takes the init with it, and the supervisor orders another. */
    struct wait wait = {NEVER, init->runner->line, init->ways.events};
    enum wait_result result = greet(init) ? WAIT_WOKEN : WAIT_FAILED;
    while (result == WAIT_WOKEN && (result = channel_receive(&init->link, wait, &frame)) == WAIT_WOKEN)
        network_serve(init);
    if (result != WAIT_READY)
        return;
    init->ways.refusal_count = 0;
    take_start(init, &frame);
    while (turn(init)) {
    }
}

void init_serve(const struct zygote *zygote, struct order *order)
{
    static struct init init;
    pid_t parent = getppid();
    init.link = channel_make(order->link, MAX_FRAME_FROM_SUPERVISOR);
    init.guest = -1;
    init.no_runner = RUNNER_NONE;
    init.space.zygote = zygote;
    init.meter.order = init.space.order = order;
    serve(&init);
    deaths_kill_all(&init);
    space_close(&init.space);
    if (zygote->scratch.length && getppid() != parent)
        tree_remove(AT_FDCWD, zygote->scratch.data);
    _exit(0);
}
