#include "engine/process/nursery/holder.h"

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
#include "engine/process/nursery/folder.h"
#include "engine/process/nursery/visit.h"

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

static bool watch_deaths(struct holder *holder, int *fds)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    if (!has_namespaces(holder->space.nursery))
        return make_pipe(&holder->deaths, &fds[CRADLE_STATUS]);
    /* A live sandbox is stopped after each call, which is no news. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    holder->deaths = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    return holder->deaths >= 0 && sigprocmask(SIG_BLOCK, &children, NULL) == 0;
}

static bool make_streams(struct holder *holder, int *fds)
{
    holder->input = memfd_create("stdin", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    fds[CRADLE_STDIN] = fcntl(holder->input, F_DUPFD_CLOEXEC, 0);
    return fds[CRADLE_STDIN] >= 0 && make_pipe(&holder->output[0], &fds[CRADLE_STDOUT]) &&
           make_pipe(&holder->output[1], &fds[CRADLE_STDERR]) &&
           make_socket(&holder->runner.socket, &fds[CRADLE_CHANNEL]) &&
           make_socket(&holder->line, &fds[CRADLE_HOLDER]) &&
           setsockopt(holder->line, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0 && watch_deaths(holder, fds);
}

static bool call_guest(struct holder *holder)
{
    __attribute__((cleanup(cradle_close))) struct cradle cradle = cradle_make();
    struct order *order = holder->space.order;
    SCOPED_FD int template = holder->space.nursery->template;
    cradle.fds[CRADLE_CGROUP] = take_fd(&order->cgroup[CGROUP_JOIN]);
    cradle.fds[CRADLE_CPU_CGROUP] = take_fd(&order->cgroup[CGROUP_JOIN_CPU]);
    if (!space_open(&holder->space, &cradle, &holder->error))
        return false;
    if (!make_streams(holder, cradle.fds) || !meter_bound(&holder->meter, 0))
        return fail_errno(&holder->error, ERROR_UNAVAILABLE, "cannot make a sandbox");
    holder->runner_end = fcntl(cradle.fds[CRADLE_CHANNEL], F_DUPFD_CLOEXEC, 0);
    return cradle_send(template, &cradle) || fail_errno(&holder->error, ERROR_INTERNAL, "the template has gone");
}

static bool await_guest(struct holder *holder)
{
    char text[400];
    if (wait_for(holder->line, POLLIN, (struct wait){NEVER, holder->link.socket}) == WAIT_READY &&
        relay_hear(holder, text, &holder->meter.guest) == 1 && text[0] == RUNNER_READY && holder->meter.guest > 1)
        return true;
    ssize_t count = read(holder->output[1], text, sizeof text);
    struct slice said = slice_trim((struct slice){text, count > 0 ? (size_t)count : 0});
    return fail(&holder->error, said.length ? ERROR_UNAVAILABLE : ERROR_INTERNAL, "the guest did not start%s%.*s",
                said.length ? ": " : "", (int)utf8_valid_length(said), said.data);
}

static bool open_meter(struct holder *holder)
{
    struct meter *meter = &holder->meter;
    meter->proc = holder->space.proc;
    meter->is_alone = !has_namespaces(holder->space.nursery);
    meter->scratch = meter->is_alone ? -1 : holder->space.scratch;
    return (meter_open(meter) && copies_open(&holder->copies, &holder->space, meter) &&
            (!meter->is_alone || (holder->guest = (int)syscall(SYS_pidfd_open, meter->guest, 0)) >= 0)) ||
           fail_errno(&holder->error, ERROR_INTERNAL, "cannot measure the guest");
}

/* With the pidfds that will show the sandbox gone. */
static bool greet(struct holder *holder)
{
    SCOPED_BUFFER struct buffer out = {0};
    SCOPED_FD int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    frame_put_raw(&out, FRAME_READY, (struct slice){0});
    return self >= 0 && parcel_send(holder->link.socket, &out, (int[]){self, holder->guest}, 2);
}

/* A guest that dies meanwhile takes the holder with it, and the supervisor orders another. */
static bool await_launch(struct holder *holder, struct launch *launch)
{
    struct frame frame;
    return channel_receive(&holder->link, (struct wait){NEVER, holder->line}, &frame) == WAIT_READY &&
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
static bool set_up(struct holder *holder, const struct launch *launch)
{
    const struct meter *meter = &holder->meter;
    uint64_t late_threads = holder->space.nursery->blueprint.kind == TEMPLATE_PROGRAM ? RUNTIME_THREADS : 0;
    /* The kernel counts processes by user namespace, where the holder is one of them. */
    if (!space_set_disk(&holder->space, launch->disk) || !fill_input(holder->input, launch->standard_input) ||
        !lower_limit(meter->guest, RLIMIT_NOFILE, MAX_GUEST_FDS) ||
        (!meter->is_alone &&
         !lower_limit(meter->guest, RLIMIT_NPROC, launch->max_processes + meter->threads + late_threads)))
        return fail_errno(&holder->error, ERROR_INTERNAL, "cannot set the sandbox's limits");
    if (meter->is_alone)
        growth_watch(&holder->growth, holder->space.scratch);
    const struct order *order = holder->space.order;
    for (size_t i = 0; i < order->mount_count; i++)
        if (order->mounts[i].is_writable && !order->mounts[i].is_for_rerun)
            growth_watch(&holder->growth, order->mounts[i].tree);
    return true;
}

/* What a call adds to mounts is that call's own. Scratch space on the host's disk is counted from the first. */
void holder_watch_mounts(struct holder *holder)
{
    if (!holder->meter.is_alone)
        growth_restart(&holder->growth);
}

static bool copy_files_in(struct holder *holder, struct slice files)
{
    for (struct frame fields = {.rest = files}; fields.rest.length && !fields.broken;) {
        SCOPED_BUFFER struct buffer path = {0};
        struct slice name = frame_take_bytes(&fields);
        buffer_format(&path, "/sandbox/%.*s", (int)name.length, name.data);
        errno = visit_write(&holder->space, buffer_slice(&path), frame_take_bytes(&fields), holder->space.disk);
        if (errno) {
            holder->report.ending = errno == ENOSPC ? ENDING_DISK : ENDING_NONE;
            holder->report.is_kept = holder->limits.idle_timeout;
            return fail_errno(&holder->error, ERROR_TASK, "cannot copy %.*s in", SHOWN(name));
        }
    }
    return true;
}

static bool start(struct holder *holder, const struct launch *launch, bool is_first)
{
    holder->limits = *launch;
    holder->is_rerunning = launch->rerun_time;
    holder->report = (struct report){0};
    holder->error = (struct error){0};
    holder->interruption = ENDING_NONE;
    copies_discard(&holder->copies, holder->newborn);
    holder->newborn = 0;
    if (is_first && !set_up(holder, launch))
        return false;
    if (!copies_activate(&holder->copies, launch->copy))
        return fail_errno(&holder->error, ERROR_INTERNAL, "cannot change from one copy to another");
    if (!holder->copies.active->guest)
        return fail(&holder->error, ERROR_TASK, "the sandbox's process has died since its last call");
    /* A cgroup refuses a bound that is below what it holds. The old one then stays, until the first sample. */
    uint64_t bound = launch->ram + holder->meter.parked_ram + launch->disk * holder->copies.count;
    if (bound == holder->bound || meter_bound(&holder->meter, bound))
        holder->bound = bound;
    else if (is_first)
        return fail_errno(&holder->error, ERROR_INTERNAL, "cannot set the sandbox's limits");
    holder->copies.active->ram = launch->ram;
    if (!is_first)
        working_files_mark_output(&holder->files, holder->space.folder);
    meter_start(&holder->meter);
    holder_watch_mounts(holder);
    bool is_copied = copy_files_in(holder, launch->files);
    if (launch->files.length && launch->returns != RETURNS_OUTPUT)
        working_files_mark_given(&holder->files, holder->space.folder);
    return is_copied;
}

static void kill_guest(const struct holder *holder)
{
    if (has_namespaces(holder->space.nursery) && getpid() == 1)
        kill(-1, SIGKILL);
    else if (holder->guest >= 0 && syscall(SYS_pidfd_send_signal, holder->guest, SIGKILL, NULL, 0) == 0)
        (void)wait_for(holder->guest, POLLIN, (struct wait){clock_now() + DEATH_TIME, -1});
}

/* Calls too short for a tick of their own still add up. */
static void sample_the_kept(struct holder *holder)
{
    struct report *report = &holder->report;
    enum ending excess = report->is_kept && clock_now() >= holder->next_sample ? relay_sample(holder) : ENDING_NONE;
    if (excess != ENDING_NONE && excess != ENDING_DISK) {
        report->ending = excess;
        report->is_kept = false;
    }
}

/* False if the holder has nothing left to hold. */
static bool conclude(struct holder *holder)
{
    struct report *report = &holder->report;
    struct copies *copies = &holder->copies;
    sample_the_kept(holder);
    bool goes_on = report->ending != ENDING_FAULT && (report->is_kept || copies->count > 1);
    if (goes_on)
        copies_stop(copies);
    uint64_t memory = meter_note_peak(&holder->meter);
    if (report->is_kept)
        report->held = memory + smaller(meter_scratch_used(&holder->meter), holder->limits.disk);
    report->cpu = meter_cpu(&holder->meter);
    report->ram = smaller(holder->meter.peak, holder->limits.ram);
    if (!goes_on)
        kill_guest(holder);
    else if (!report->is_kept)
        goes_on = copies_kill(copies);
    relay_drain(holder);
    bool ended_by_itself = report->ending == ENDING_FINISHED || report->ending == ENDING_EXITED;
    if (!working_files_send(&holder->files, holder->space.folder, &holder->limits, &holder->link) && ended_by_itself)
        report->ending = ENDING_FILES;
    else if (ended_by_itself && growth_exceeds(&holder->growth, &holder->meter, holder->limits.disk))
        report->ending = ENDING_DISK;
    if (goes_on && !report->is_kept)
        goes_on = copies_drop(copies);
    if (!goes_on && copies->count > 1 && report->ending != ENDING_FAULT) {
        fail_errno(&holder->error, ERROR_INTERNAL, "cannot end one copy");
        report->ending = ENDING_FAULT;
    }
    if (goes_on)
        pause_begin(holder);
    report->detail = slice_of(holder->error.message);
    report_write(&holder->link.out, report);
    return channel_flush(&holder->link) && goes_on;
}

static bool serve_call(struct holder *holder, const struct launch *launch, bool is_first)
{
    bool started = start(holder, launch, is_first);
    /* Before the guest is given anything: a sandbox that dies without saying this has not run the code. */
    frame_put_raw(&holder->link.out, FRAME_STARTED, (struct slice){0});
    if (is_first && !channel_flush(&holder->link))
        return false;
    if (started && !is_first)
        copies_continue(&holder->copies);
    if (started)
        relay_run(holder);
    else
        relay_fail(holder);
    return conclude(holder);
}

static void hold(struct holder *holder)
{
    struct launch launch;
    if (!call_guest(holder) || !await_guest(holder) || !open_meter(holder)) {
        (void)helper_announce(&holder->link, 0, &holder->error);
        return;
    }
    bool goes_on = greet(holder) && await_launch(holder, &launch) && serve_call(holder, &launch, true);
    while (goes_on)
        goes_on = pause_await_call(holder, &launch) && serve_call(holder, &launch, false);
}

void holder_serve(const struct nursery *nursery, struct order *order)
{
    static struct holder holder;
    pid_t parent = getppid();
    holder.link = channel_make(order->link, MAX_FRAME_FROM_SUPERVISOR);
    holder.guest = -1;
    holder.space.nursery = nursery;
    holder.meter.order = holder.space.order = order;
    hold(&holder);
    kill_guest(&holder);
    space_close(&holder.space);
    if (nursery->scratch.length && getppid() != parent)
        folder_remove(nursery->scratch.data);
    _exit(0);
}
