#include "engine/process/zygote/init/init.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/text.h"
#include "confine/helper.h"
#include "engine/process/zygote/folder.h"
#include "engine/process/zygote/init/visit.h"

#define MAX_GUEST_FDS 1024
/* Deno starts some threads of its own only when it needs them, and dies if it cannot. */
#define RUNTIME_THREADS 4
#define DEATH_TIME (5 * SECOND)

/* Ours never blocks; the guest's does. */
static bool make_pipe(int *ours, int *theirs)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    *ours = ends[0];
    *theirs = ends[1];
    return fcntl(*ours, F_SETFL, O_NONBLOCK) == 0;
}

static bool make_socket(int *ours, int *theirs)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    *ours = ends[0];
    *theirs = ends[1];
    return true;
}

static bool watch_deaths(struct init *init, int *fds)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    if (!has_namespaces(init->space.zygote))
        return make_pipe(&init->deaths, &fds[FORK_STATUS]);
    /* A live sandbox is stopped after each call, which is no news. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    init->deaths = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    return init->deaths >= 0 && sigprocmask(SIG_BLOCK, &children, NULL) == 0;
}

static bool make_streams(struct init *init, int *fds)
{
    init->input = memfd_create("stdin", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    fds[FORK_STDIN] = fcntl(init->input, F_DUPFD_CLOEXEC, 0);
    return fds[FORK_STDIN] >= 0 && make_pipe(&init->output[0], &fds[FORK_STDOUT]) &&
           make_pipe(&init->output[1], &fds[FORK_STDERR]) && make_socket(&init->runner.socket, &fds[FORK_CHANNEL]) &&
           make_socket(&init->line, &fds[FORK_INIT]) &&
           setsockopt(init->line, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0 && watch_deaths(init, fds);
}

static bool call_guest(struct init *init)
{
    __attribute__((cleanup(fork_request_close))) struct fork_request request = fork_request_make();
    struct order *order = init->space.order;
    SCOPED_FD int template = init->space.zygote->template;
    request.fds[FORK_CGROUP] = take_fd(&order->cgroup[CGROUP_JOIN]);
    request.fds[FORK_CPU_CGROUP] = take_fd(&order->cgroup[CGROUP_JOIN_CPU]);
    if (!space_open(&init->space, &request, &init->error))
        return false;
    if (!make_streams(init, request.fds) || !meter_bound(&init->meter, 0))
        return fail_errno(&init->error, ERROR_UNAVAILABLE, "cannot make a sandbox");
    init->runner_end = fcntl(request.fds[FORK_CHANNEL], F_DUPFD_CLOEXEC, 0);
    return fork_request_send(template, &request) || fail_errno(&init->error, ERROR_INTERNAL, "the template has gone");
}

static bool await_guest(struct init *init)
{
    char text[400];
    if (wait_for(init->line, POLLIN, (struct wait){NEVER, init->link.socket}) == WAIT_READY &&
        relay_hear(init, text, &init->meter.guest) == 1 && text[0] == RUNNER_READY && init->meter.guest > 1)
        return true;
    ssize_t count = read(init->output[1], text, sizeof text);
    struct slice said = slice_trim((struct slice){text, count > 0 ? (size_t)count : 0});
    return fail(&init->error, said.length ? ERROR_UNAVAILABLE : ERROR_INTERNAL, "the guest did not start%s%.*s",
                said.length ? ": " : "", (int)utf8_valid_length(said), said.data);
}

static bool open_meter(struct init *init)
{
    struct meter *meter = &init->meter;
    meter->proc = init->space.proc;
    meter->is_alone = !has_namespaces(init->space.zygote);
    meter->scratch = meter->is_alone ? -1 : init->space.scratch;
    return (meter_open(meter) && copies_open(&init->copies, &init->space, meter) &&
            (!meter->is_alone || (init->guest = (int)syscall(SYS_pidfd_open, meter->guest, 0)) >= 0)) ||
           fail_errno(&init->error, ERROR_INTERNAL, "cannot measure the guest");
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

/* A guest that dies meanwhile takes the init with it, and the supervisor orders another. */
static bool await_launch(struct init *init, struct launch *launch)
{
    struct frame frame;
    return channel_receive(&init->link, (struct wait){NEVER, init->line}, &frame) == WAIT_READY &&
           launch_read(&frame, launch);
}

static bool fill_input(int input, struct slice bytes)
{
    return file_write_all(input, bytes) && lseek(input, 0, SEEK_SET) == 0 &&
           fcntl(input, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0;
}

static bool lower_limit(pid_t guest, __rlimit_resource_t resource, uint64_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0)
        return false;
    limit.rlim_cur = limit.rlim_max = smaller(most, limit.rlim_max);
    return prlimit(guest, resource, &limit, NULL) == 0;
}

/* What is set once, however many calls there are. */
static bool set_up(struct init *init, const struct launch *launch)
{
    const struct meter *meter = &init->meter;
    uint64_t late_threads = init->space.zygote->blueprint.kind == TEMPLATE_PROGRAM ? RUNTIME_THREADS : 0;
    /* The kernel counts processes by user namespace, where the init is one of them. */
    if (!space_set_disk(&init->space, launch->disk) || !fill_input(init->input, launch->standard_input) ||
        !lower_limit(meter->guest, RLIMIT_NOFILE, MAX_GUEST_FDS) ||
        (!meter->is_alone &&
         !lower_limit(meter->guest, RLIMIT_NPROC, launch->max_processes + meter->threads + late_threads)))
        return fail_errno(&init->error, ERROR_INTERNAL, "cannot set the sandbox's limits");
    if (meter->is_alone)
        growth_watch(&init->growth, init->space.scratch);
    const struct order *order = init->space.order;
    for (size_t i = 0; i < order->mount_count; i++)
        if (order->mounts[i].is_writable && !order->mounts[i].is_for_rerun)
            growth_watch(&init->growth, order->mounts[i].tree);
    return true;
}

/* What a call adds to mounts is that call's own. Scratch space on the host's disk is counted from the first. */
void init_watch_mounts(struct init *init)
{
    if (!init->meter.is_alone)
        growth_restart(&init->growth);
}

static bool copy_files_in(struct init *init, struct slice files)
{
    for (struct frame fields = {.rest = files}; fields.rest.length && !fields.broken;) {
        SCOPED_BUFFER struct buffer path = {0};
        struct slice name = frame_take_bytes(&fields);
        buffer_format(&path, "/sandbox/%.*s", (int)name.length, name.data);
        errno = visit_write(&init->space, buffer_slice(&path), frame_take_bytes(&fields), init->space.disk);
        if (errno) {
            init->report.ending = errno == ENOSPC ? ENDING_DISK : ENDING_NONE;
            init->report.is_kept = init->limits.idle_timeout;
            return fail_errno(&init->error, ERROR_TASK, "cannot copy %.*s in", SHOWN(name));
        }
    }
    return true;
}

static bool start(struct init *init, const struct launch *launch, bool is_first)
{
    init->limits = *launch;
    init->is_rerunning = launch->rerun_time;
    init->report = (struct report){0};
    init->error = (struct error){0};
    init->interruption = ENDING_NONE;
    copies_discard(&init->copies, init->newborn);
    init->newborn = 0;
    if (is_first && !set_up(init, launch))
        return false;
    if (!copies_activate(&init->copies, launch->copy))
        return fail_errno(&init->error, ERROR_INTERNAL, "cannot change from one copy to another");
    if (!init->copies.active->guest)
        return fail(&init->error, ERROR_TASK, "the sandbox's process has died since its last call");
    /* A cgroup refuses a bound that is below what it holds. The old one then stays, until the first sample. */
    uint64_t bound = launch->ram + init->meter.parked_ram + launch->disk * init->copies.count;
    if (bound == init->bound || meter_bound(&init->meter, bound))
        init->bound = bound;
    else if (is_first)
        return fail_errno(&init->error, ERROR_INTERNAL, "cannot set the sandbox's limits");
    init->copies.active->ram = launch->ram;
    if (!is_first)
        working_files_mark_output(&init->files, init->space.folder);
    meter_start(&init->meter);
    init_watch_mounts(init);
    bool is_copied = copy_files_in(init, launch->files);
    if (launch->files.length && launch->returns != RETURNS_OUTPUT)
        working_files_mark_given(&init->files, init->space.folder);
    return is_copied;
}

static void kill_guest(const struct init *init)
{
    if (has_namespaces(init->space.zygote) && getpid() == 1)
        kill(-1, SIGKILL);
    else if (init->guest >= 0 && syscall(SYS_pidfd_send_signal, init->guest, SIGKILL, NULL, 0) == 0)
        (void)wait_for(init->guest, POLLIN, (struct wait){clock_now() + DEATH_TIME, -1});
}

/* Calls too short for a tick of their own still add up. */
static void sample_the_kept(struct init *init)
{
    struct report *report = &init->report;
    enum ending excess = report->is_kept && clock_now() >= init->next_sample ? relay_sample(init) : ENDING_NONE;
    if (excess != ENDING_NONE && excess != ENDING_DISK) {
        report->ending = excess;
        report->is_kept = false;
    }
}

/* False if the init has nothing left to hold. */
static bool conclude(struct init *init)
{
    struct report *report = &init->report;
    struct copies *copies = &init->copies;
    sample_the_kept(init);
    bool goes_on = report->ending != ENDING_FAULT && (report->is_kept || copies->count > 1);
    if (goes_on)
        copies_stop(copies);
    uint64_t memory = meter_note_peak(&init->meter);
    if (report->is_kept)
        report->held = memory + smaller(meter_scratch_used(&init->meter), init->limits.disk);
    report->cpu = meter_cpu(&init->meter);
    report->ram = smaller(init->meter.peak, init->limits.ram);
    if (!goes_on)
        kill_guest(init);
    else if (!report->is_kept)
        goes_on = copies_kill(copies);
    relay_drain(init);
    bool ended_by_itself = report->ending == ENDING_FINISHED || report->ending == ENDING_EXITED;
    if (!working_files_send(&init->files, init->space.folder, &init->limits, &init->link) && ended_by_itself)
        report->ending = ENDING_FILES;
    else if (ended_by_itself && growth_exceeds(&init->growth, &init->meter, init->limits.disk))
        report->ending = ENDING_DISK;
    if (goes_on && !report->is_kept)
        goes_on = copies_drop(copies);
    if (!goes_on && copies->count > 1 && report->ending != ENDING_FAULT) {
        fail_errno(&init->error, ERROR_INTERNAL, "cannot end one copy");
        report->ending = ENDING_FAULT;
    }
    if (goes_on)
        pause_begin(init);
    report->detail = slice_of(init->error.message);
    report_write(&init->link.out, report);
    return channel_flush(&init->link) && goes_on;
}

static bool serve_call(struct init *init, const struct launch *launch, bool is_first)
{
    bool started = start(init, launch, is_first);
    /* Before the guest is given anything: a sandbox that dies without saying this has not run the code. */
    frame_put_raw(&init->link.out, FRAME_STARTED, (struct slice){0});
    if (is_first && !channel_flush(&init->link))
        return false;
    if (started && !is_first)
        copies_continue(&init->copies);
    if (started)
        relay_run(init);
    else
        relay_fail(init);
    return conclude(init);
}

static void hold(struct init *init)
{
    struct launch launch;
    if (!call_guest(init) || !await_guest(init) || !open_meter(init)) {
        (void)helper_announce(&init->link, 0, &init->error);
        return;
    }
    bool goes_on = greet(init) && await_launch(init, &launch) && serve_call(init, &launch, true);
    while (goes_on)
        goes_on = pause_await_call(init, &launch) && serve_call(init, &launch, false);
}

void init_serve(const struct zygote *zygote, struct order *order)
{
    static struct init init;
    pid_t parent = getppid();
    init.link = channel_make(order->link, MAX_FRAME_FROM_SUPERVISOR);
    init.guest = -1;
    init.space.zygote = zygote;
    init.meter.order = init.space.order = order;
    hold(&init);
    kill_guest(&init);
    space_close(&init.space);
    if (zygote->scratch.length && getppid() != parent)
        folder_remove(zygote->scratch.data);
    _exit(0);
}
