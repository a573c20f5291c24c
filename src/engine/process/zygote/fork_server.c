#include "engine/process/zygote/fork_server.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "confine/confine.h"
#include "engine/process/zygote/reparent.h"
#include "wire/parcel.h"

struct fork_request fork_request_make(void)
{
    struct fork_request request = {0};
    memset(request.fds, -1, sizeof request.fds);
    return request;
}

void fork_request_close(struct fork_request *request)
{
    for (size_t i = 0; i < FORK_FD_COUNT; i++)
        close_fd(&request->fds[i]);
}

bool fork_request_send(int template, const struct fork_request *request)
{
    SCOPED_BUFFER struct buffer out = {0};
    uint64_t present = 0;
    for (size_t i = 0; i < FORK_FD_COUNT; i++)
        present |= (uint64_t)(request->fds[i] >= 0) << i;
    size_t mark = frame_begin(&out, FRAME_FORK);
    frame_put_number(&out, present);
    frame_put_number(&out, request->filters);
    frame_put_number(&out, request->is_spare);
    frame_end(&out, mark);
    return parcel_send(template, &out, request->fds, FORK_FD_COUNT);
}

static bool receive(struct fork_request *request)
{
    SCOPED_PARCEL struct parcel parcel;
    if (!parcel_receive(TEMPLATE_FD, &parcel))
        return false;
    uint64_t present = frame_take_number(&parcel.frame);
    request->filters = (unsigned)frame_take_number(&parcel.frame);
    request->is_spare = frame_take_number(&parcel.frame);
    for (size_t i = 0; i < FORK_FD_COUNT; i++)
        request->fds[i] = present >> i & 1 ? parcel_take_fd(&parcel) : -1;
    return frame_is_spent(&parcel.frame);
}

static bool move_in(const int *fds, struct error *error)
{
    for (size_t i = FORK_CGROUP; i <= FORK_CPU_CGROUP; i++)
        if (fds[i] >= 0 && !file_write_all(fds[i], slice_of("0")))
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot join the sandbox's cgroup");
    for (size_t i = FORK_USER; i <= FORK_PID; i++)
        if (fds[i] >= 0 && setns(fds[i], 0) != 0)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot enter the sandbox's namespaces");
    if (fds[FORK_ROOT] >= 0 && (fchdir(fds[FORK_ROOT]) != 0 || chroot(".") != 0))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot enter the sandbox's root");
    if ((fds[FORK_FOLDER] >= 0 ? fchdir(fds[FORK_FOLDER]) : chdir("/sandbox")) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot enter the working folder");
    /* Entering a user namespace fills the bounding set again. */
    for (int capability = 0; fds[FORK_USER] >= 0 && prctl(PR_CAPBSET_DROP, capability) == 0;)
        capability++;
    return true;
}

/* Leaves the guest its five descriptors, and none of the template's. */
static bool arrange_descriptors(const int *fds)
{
    int channel = fcntl(fds[FORK_CHANNEL], F_DUPFD, RUNNER_INIT_FD + 1);
    int init = fcntl(fds[FORK_INIT], F_DUPFD, RUNNER_INIT_FD + 1);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(fds[FORK_STDIN + fd], fd) < 0)
            return false;
    return dup3(channel, RUNNER_CHANNEL_FD, O_CLOEXEC) >= 0 && dup3(init, RUNNER_INIT_FD, O_CLOEXEC) >= 0 &&
           close_range(STDERR_FILENO + 1, RUNNER_CHANNEL_FD - 1, 0) == 0 &&
           close_range(RUNNER_INIT_FD + 1, ~0U, 0) == 0;
}

static bool die_with(pid_t parent)
{
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent;
}

/* With no pid namespace the init cannot be the guest's parent, so this process stays to pass on how it ended. */
static bool stay_as_parent(int status_pipe, pid_t template)
{
    pid_t self = getpid();
    pid_t guest = die_with(template) ? fork() : -1;
    if (guest <= 0)
        return guest == 0 && die_with(self);
    int status = 0;
    if (dup2(status_pipe, STDOUT_FILENO) < 0 || close_range(STDERR_FILENO, ~0U, 0) != 0 ||
        waitpid(guest, &status, 0) != guest)
        _exit(1);
    _exit(!file_write_all(STDOUT_FILENO, (struct slice){(char *)&status, sizeof status}));
}

static bool report_connections(int line, bool watches_names, struct error *error)
{
    SCOPED_BUFFER struct buffer frame = {0};
    SCOPED_FD int listener = confine_notify(watches_names, error);
    frame_put_raw(&frame, FRAME_READY, (struct slice){0});
    return listener >= 0 && (parcel_send(line, &frame, &listener, 1) ||
                             fail_errno(error, ERROR_UNAVAILABLE, "cannot give the init the guest's connections"));
}

static bool become_guest(const struct fork_request *request, pid_t template, struct error *error)
{
    const int *fds = request->fds;
    bool is_alone = fds[FORK_PID] < 0;
    if (!move_in(fds, error) || !confine_privileges(error))
        return false;
    if (is_alone && (!stay_as_parent(fds[FORK_STATUS], template) || setsid() < 0))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot start the guest");
    if ((fds[FORK_RULESET] >= 0 && !path_rules_apply(fds[FORK_RULESET], error)) ||
        !confine_guest_calls(request->filters, error) ||
        (fds[FORK_LISTENERS] >= 0 && !report_connections(fds[FORK_LISTENERS], request->filters & FILTER_NAMES, error)))
        return false;
    /* A process group reaches across pid namespaces. */
    return ((is_alone || (reparent() && setsid() >= 0)) && arrange_descriptors(fds)) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot start the guest");
}

void fork_server_run(void)
{
    fork_server_run_with(NULL);
}

void fork_server_run_with(bool (*before_fork)(const struct fork_request *request))
{
    pid_t template = getpid();
    signal(SIGCHLD, SIG_IGN);
    if (!file_write_all(TEMPLATE_FD, (struct slice){&(char){RUNNER_READY}, 1}))
        _exit(1);
    for (struct fork_request request; receive(&request); fork_request_close(&request)) {
        if (before_fork && before_fork(&request))
            return;
        /* The C library's fork(), so that a library with threads can put them in order. */
        if (fork() != 0)
            continue;
        struct error error = {0};
        signal(SIGCHLD, SIG_DFL);
        if (become_guest(&request, template, &error))
            return;
        dprintf(request.fds[FORK_STDERR], "%s\n", error.message);
        _exit(1);
    }
    _exit(0);
}
