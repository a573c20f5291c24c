/* A tool that is a program: arguments as JSON on its stdin, the result as JSON on its stdout, never through a
 * shell. It runs in the policy's folder, in a session of its own, all of which is killed when it is done. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/text.h"
#include "broker/tool.h"
#include "confine/process.h"
#include "model/request/variables.h"
#include "model/secrets/scrub.h"

#define KEPT_STDERR (16 * KILOBYTE)
#define READ_SIZE (64 * KILOBYTE)

enum {
    WATCH_STDOUT,
    WATCH_STDERR,
    WATCH_EXIT,
    WATCH_CANCEL,
    WATCH_COUNT,
};

/* A vector for exec, of the texts in `packed`, each of which ends in a NUL. */
static char **vector_of(const struct buffer *packed)
{
    char **vector = packed->failed ? NULL : calloc(text_count(buffer_slice(packed), '\0') + 1, sizeof *vector);
    struct slice rest = buffer_slice(packed);
    for (size_t i = 0; vector && rest.length; i++)
        vector[i] = (char *)slice_split(&rest, '\0').data;
    return vector;
}

static void pack(struct buffer *packed, struct slice text)
{
    buffer_append(packed, text);
    buffer_append_byte(packed, '\0');
}

static void pack_environment(struct buffer *packed, const struct tool *tool)
{
    SCOPED_BUFFER struct buffer pairs = {0};
    variables_list(tool->env_variables, &pairs);
    for (struct slice names = slice_of("PATH HOME LANG LC_ALL TMPDIR"); names.length;) {
        struct slice name = slice_split(&names, ' ');
        if (!variables_find(buffer_slice(&pairs), name).data)
            variables_add(&pairs, name);
    }
    for (struct frame list = {.rest = buffer_slice(&pairs)}; list.rest.length;)
        pack(packed, frame_take_bytes(&list));
    packed->failed |= pairs.failed;
}

int command_spawn(const struct policy *policy, const struct tool *tool, const int *streams, pid_t *pid)
{
    SCOPED_BUFFER struct buffer words = {0};
    SCOPED_BUFFER struct buffer variables = {0};
    yyjson_arr_iter command = yyjson_arr_iter_with(tool->command);
    for (yyjson_val *word = NULL; (word = yyjson_arr_iter_next(&command));)
        pack(&words, command.idx == 1 ? buffer_slice(&tool->program) : json_text(word));
    pack_environment(&variables, tool);
    char **argv = vector_of(&words);
    char **environment = vector_of(&variables);
    int status = argv && environment ? process_spawn(argv, environment, policy->folder.data, streams, 4, pid) : ENOMEM;
    free(argv);
    free(environment);
    return status;
}

static bool read_some(struct pollfd *watched, struct buffer *into)
{
    char *room = watched->fd >= 0 ? buffer_reserve(into, READ_SIZE) : NULL;
    ssize_t count = room ? read(watched->fd, room, READ_SIZE) : 0;
    if (count > 0)
        buffer_commit(into, (size_t)count);
    else if (count == 0 || (errno != EAGAIN && errno != EINTR))
        watched->fd = -1;
    return count > 0;
}

/* Ends when the program has and its pipes are empty, since something that it started may hold them open. */
static enum wait_result collect(const struct policy *policy, struct pollfd *watched, struct wait wait,
                                struct buffer *output, struct buffer *errors)
{
    for (;;) {
        uint64_t now = clock_now();
        struct timespec left = clock_timespec(wait.deadline - smaller(now, wait.deadline));
        if (now >= wait.deadline)
            return WAIT_DEADLINE;
        if (ppoll(watched, WATCH_COUNT, &left, NULL) < 0 && errno != EINTR)
            return WAIT_FAILED;
        if (watched[WATCH_CANCEL].revents)
            return WAIT_CANCELLED;
        bool has_read = read_some(&watched[WATCH_STDOUT], output);
        has_read |= read_some(&watched[WATCH_STDERR], errors);
        /* Before it is cut, which could leave part of a secret. */
        scrub_bytes(policy, errors);
        buffer_drop_front(errors, errors->length - smaller(errors->length, KEPT_STDERR));
        if (output->length > MAX_VALUE_SIZE || (watched[WATCH_EXIT].revents && !has_read))
            return WAIT_READY;
    }
}

static bool judge(struct host_call *call, const siginfo_t *end, const struct buffer *output,
                  const struct buffer *errors)
{
    const char *name = call->tool->name.data;
    if (output->length > MAX_VALUE_SIZE)
        return fail(&call->error, ERROR_TASK, "the tool %s gave more than the limit of 16 MB and was stopped", name);
    if (end->si_code == CLD_EXITED && end->si_status == 0)
        return true;
    json_next(&call->reply, "stderr");
    json_write_string(&call->reply, buffer_slice(errors));
    struct slice last = utf8_trim_start(slice_last(slice_trim(buffer_slice(errors)), 300));
    if (!end->si_pid)
        return fail(&call->error, ERROR_TASK, "the tool %s ended, but the host program took its exit status", name);
    return fail(&call->error, ERROR_TASK, "the tool %s %s %d%s%.*s", name,
                end->si_code == CLD_EXITED ? "exited with status" : "was killed by signal", end->si_status,
                last.length ? ": " : "", (int)last.length, last.length ? last.data : "");
}

bool command_make_pipe(int *reading, int *writing)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    *reading = ends[0];
    *writing = ends[1];
    return fcntl(*reading, F_SETFL, O_NONBLOCK) == 0;
}

/* Its stdin is a file in memory, so a tool that never reads cannot hold this up. Returns an errno, or 0. */
static int start(const struct host_call *call, int *out, int *err, int lifeline, pid_t *pid)
{
    SCOPED_FD int input = memfd_create("arguments", MFD_CLOEXEC);
    SCOPED_FD int their_out = -1;
    SCOPED_FD int their_err = -1;
    if (input < 0 || !file_write_all(input, buffer_slice(&call->body)) || !file_write_all(input, slice_of("\n")) ||
        lseek(input, 0, SEEK_SET) != 0 || !command_make_pipe(out, &their_out) || !command_make_pipe(err, &their_err))
        return errno;
    return command_spawn(call->broker->policy, call->tool, (int[]){input, their_out, their_err, lifeline}, pid);
}

bool command_run(struct host_call *call, struct wait wait, struct buffer *output)
{
    SCOPED_FD int out = -1;
    SCOPED_FD int err = -1;
    SCOPED_FD int lifeline = -1;
    SCOPED_FD int our_end = -1;
    pid_t pid = 0;
    int status = command_make_pipe(&lifeline, &our_end) ? start(call, &out, &err, lifeline, &pid) : errno;
    if (status || pid <= 0) {
        error_set(&call->error, ERROR_TASK, status, "the tool %s could not be started", call->tool->name.data);
        call->never_started = true;
        return false;
    }
    SCOPED_FD int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    SCOPED_BUFFER struct buffer errors = {0};
    struct pollfd watched[WATCH_COUNT] = {{out, POLLIN}, {err, POLLIN}, {pidfd, POLLIN}, {wait.cancel, POLLIN}};
    process_mark_lifeline(our_end);
    bool is_held = pidfd >= 0 && process_tie(lifeline, -pid);
    enum wait_result result = is_held ? collect(call->broker->policy, watched, wait, output, &errors) : WAIT_FAILED;

    /* Before it is reaped, while the number is still its own. */
    kill(-pid, SIGKILL);
    siginfo_t end = {0};
    while (waitid(P_PID, (id_t)pid, &end, WEXITED) != 0 && errno == EINTR) {
    }
    return result == WAIT_READY ? judge(call, &end, output, &errors) : tool_fail_waiting(call, result);
}
