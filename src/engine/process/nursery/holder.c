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
    signal(SIGCHLD, SIG_DFL);
    if (!has_namespaces(holder->space.nursery))
        return make_pipe(&holder->deaths, &fds[CRADLE_STATUS]);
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
    return cradle_send(template, &cradle) || fail_errno(&holder->error, ERROR_INTERNAL, "the template has gone");
}

/* The kernel says which process it is. */
static bool await_guest(struct holder *holder)
{
    char text[400];
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct ucred sender = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){text, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (wait_for(holder->line, POLLIN, (struct wait){NEVER, holder->link.socket}) == WAIT_READY &&
        recvmsg(holder->line, &message, 0) == 1 && text[0] == RUNNER_READY && message.msg_controllen)
        memcpy(&sender, CMSG_DATA(&control.header), sizeof sender);
    holder->meter.guest = sender.pid;
    if (sender.pid > 1)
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
    return (meter_open(meter) &&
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

static bool start(struct holder *holder, const struct launch *launch)
{
    const struct meter *meter = &holder->meter;
    const struct order *order = holder->space.order;
    uint64_t late_threads = holder->space.nursery->blueprint.kind == TEMPLATE_PROGRAM ? RUNTIME_THREADS : 0;
    holder->limits = *launch;
    holder->is_rerunning = launch->rerun_time;
    if (meter->is_alone)
        growth_watch(&holder->growth, holder->space.scratch);
    for (size_t i = 0; i < order->mount_count; i++)
        if (order->mounts[i].is_writable && !order->mounts[i].is_for_rerun)
            growth_watch(&holder->growth, order->mounts[i].tree);
    if (!space_start(&holder->space, launch->disk, launch->files, &holder->error))
        return false;
    /* The kernel counts processes by user namespace, where the holder is one of them. */
    if (!fill_input(holder->input, launch->standard_input) || !meter_bound(meter, launch->ram + launch->disk) ||
        !lower_limit(meter->guest, RLIMIT_NOFILE, MAX_GUEST_FDS) ||
        (!meter->is_alone &&
         !lower_limit(meter->guest, RLIMIT_NPROC, launch->max_processes + meter->threads + late_threads)))
        return fail_errno(&holder->error, ERROR_INTERNAL, "cannot set the sandbox's limits");
    return true;
}

static void kill_guest(const struct holder *holder)
{
    if (has_namespaces(holder->space.nursery) && getpid() == 1)
        kill(-1, SIGKILL);
    else if (holder->guest >= 0 && syscall(SYS_pidfd_send_signal, holder->guest, SIGKILL, NULL, 0) == 0)
        (void)wait_for(holder->guest, POLLIN, (struct wait){clock_now() + DEATH_TIME, -1});
}

static void conclude(struct holder *holder)
{
    struct report *report = &holder->report;
    meter_note_peak(&holder->meter);
    report->cpu = meter_cpu(&holder->meter);
    report->ram = smaller(holder->meter.peak, holder->limits.ram);
    kill_guest(holder);
    relay_drain(holder);
    bool ended_by_itself = report->ending == ENDING_FINISHED || report->ending == ENDING_EXITED;
    if (!folder_send_output(holder->space.folder, smaller(holder->limits.disk, MAX_FILES_SIZE), &holder->link) &&
        ended_by_itself)
        report->ending = ENDING_FILES;
    else if (ended_by_itself && growth_exceeds(&holder->growth, &holder->meter, holder->limits.disk))
        report->ending = ENDING_DISK;
    report->detail = slice_of(holder->error.message);
    report_write(&holder->link.out, report);
    (void)channel_flush(&holder->link);
}

static void hold(struct holder *holder)
{
    struct launch launch;
    if (!call_guest(holder) || !await_guest(holder) || !open_meter(holder)) {
        (void)helper_announce(&holder->link, 0, &holder->error);
        return;
    }
    if (!greet(holder) || !await_launch(holder, &launch))
        return;
    bool started = start(holder, &launch);
    /* Before the guest is given anything: a sandbox that dies without saying this has not run the code. */
    frame_put_raw(&holder->link.out, FRAME_STARTED, (struct slice){0});
    if (!channel_flush(&holder->link))
        return;
    if (started)
        relay_run(holder);
    else
        relay_fail(holder);
    conclude(holder);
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
