#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/text.h"
#include "engine/process/zygote/init/calls_stream.h"
#include "engine/process/zygote/init/init.h"
#include "model/units.h"

bool interpreter_start(struct init *init, struct error *error)
{
    struct fork_request *request = &init->entry;
    struct runner *runner = runner_open(request);
    bool is_sent = (runner || fail_errno(error, ERROR_UNAVAILABLE, "cannot make a sandbox")) &&
                   (fork_request_send(init->space.zygote->template, request) ||
                    fail_errno(error, ERROR_INTERNAL, "the template has gone"));
    for (size_t i = FORK_STDIN; i <= FORK_INIT; i++)
        close_fd(&request->fds[i]);
    close_fd(&request->fds[FORK_STATUS]);
    if (is_sent)
        init->runner = runner;
    else if (runner)
        runner_release(runner);
    return is_sent;
}

ssize_t interpreter_hear(const struct init *init, char *word, pid_t *sender)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct ucred credentials = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){word, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t count = recvmsg(init->runner->line, &message, MSG_DONTWAIT);
    if (count == 1 && message.msg_controllen && control.header.cmsg_type == SCM_CREDENTIALS)
        memcpy(&credentials, CMSG_DATA(&control.header), sizeof credentials);
    *sender = credentials.pid;
    return count;
}

pid_t interpreter_hear_ready(const struct init *init, struct error *error)
{
    char text[400];
    pid_t sender = 0;
    if (interpreter_hear(init, text, &sender) == 1 && text[0] == RUNNER_READY && sender > 1)
        return sender;
    ssize_t count = read(init->runner->output[1], text, sizeof text);
    struct slice said = slice_trim((struct slice){text, count > 0 ? (size_t)count : 0});
    error_set(error, said.length ? ERROR_UNAVAILABLE : ERROR_INTERNAL, 0, "the guest did not start%s%.*s",
              said.length ? ": " : "", (int)utf8_valid_length(said), said.data);
    return 0;
}

void interpreter_discard(struct init *init)
{
    struct copy *copy = init->copies.active;
    struct runner *runner = init->runner;
    /* Its death is then no news. */
    copy->guest = 0;
    init->newborn = 0;
    init->deadline = init->state == INIT_STARTING ? 0 : init->deadline;
    deaths_kill(init, KILL_OTHERS);
    relay_drain_output(init);
    if (init->state == INIT_IN_CALL)
        relay_drain_channel(init);
    relay_discard(init);
    calls_stream_end(init);
    copy->runner = NULL;
    init->runner = &init->no_runner;
    if (runner->users == 1)
        meter_unwatch(&init->meter, runner->first);
    if (runner->users)
        runner_release(runner);
}

/* The next call is told why. Without namespaces there can be no other interpreter, nor any other process. */
static void lose_between_calls(struct init *init, const char *why, const char *value)
{
    struct copy *copy = init->copies.active;
    init->is_over |= init->meter.is_alone;
    if (init->is_over || !copy || !copy->runner)
        return;
    snprintf(copy->loss, sizeof copy->loss, "%s%s", why, value);
    interpreter_discard(init);
}

void interpreter_stop(struct init *init, enum ending ending)
{
    struct report *report = &init->call.report;
    if (init->state == INIT_IN_CALL) {
        /* Calls too short for a tick of their own still add up. */
        report->ending = report->is_kept ? ENDING_NONE : report->ending;
        report->is_kept = false;
        call_end(init, ending);
    } else if (ending == ENDING_MEMORY) {
        lose_between_calls(init, "it was killed when the sandbox went over its ram", "");
    } else if (ending == ENDING_DISK) {
        lose_between_calls(init, "it wrote more than ", units_show_size(init->settings.disk).text);
    } else {
        lose_between_calls(init, "it was stopped", "");
    }
}

static const char *signal_name(int status)
{
    const char *name = sigabbrev_np(WTERMSIG(status));
    return name ? name : "of real time";
}

void interpreter_judge_death(struct init *init, int status)
{
    struct call *call = &init->call;
    bool was_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    char number[8];
    if (init_is_live(init) ? was_killed && limits_blame_kernel(init) : meter_take_kills(&init->meter)) {
        interpreter_stop(init, ENDING_MEMORY);
    } else if (init->state != INIT_IN_CALL) {
        snprintf(number, sizeof number, "%d", WEXITSTATUS(status));
        lose_between_calls(init, WIFEXITED(status) ? "it exited with status " : "it was ended by the signal ",
                           WIFEXITED(status) ? number : signal_name(status));
    } else if (call->interruption) {
        call_end(init, call->interruption);
    } else if (call->report.ending == ENDING_NONE && WIFEXITED(status)) {
        call->report.exit_status = (uint32_t)WEXITSTATUS(status);
        call_end(init, ENDING_EXITED);
    } else if (call->report.ending == ENDING_NONE) {
        fail(&call->error, ERROR_CRASHED, "it was ended by the signal %s", signal_name(status));
        call_end(init, ENDING_TRAPPED);
    }
}
