/* The script reads one JSON object on stdin and answers with one on stdout: {"installed": true}, or an error. */
#include "packages/installer.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/thread.h"
#include "confine/process.h"

#define BOOT "import sys; sys.path.append(sys.argv[1]); from installer.main import main; main()"
#define MAX_ANSWER (16 * KILOBYTE)
/* Debian 12's header lacks it. */
#define ACCESS_TRUNCATE (UINT64_C(1) << 14)

struct start {
    char *const *argv;
    const char *workshop;
    long landlock; /* its ABI, or less than 1 */
    int streams[4];
    pid_t pid;
    int status;
};

static bool allow(int ruleset, const char *path, uint64_t access)
{
    SCOPED_FD int place = open(path, O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {access, place};
    return place >= 0 && syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

/* A wheel chooses the names of its files and scripts, and installers have let such names lead out of the target. */
static bool confine_writing(const char *workshop, long abi)
{
    uint64_t to_files = LANDLOCK_ACCESS_FS_WRITE_FILE | (abi >= 3 ? ACCESS_TRUNCATE : 0);
    uint64_t allowed = to_files | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE |
                       LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SYM |
                       (abi >= 2 ? LANDLOCK_ACCESS_FS_REFER : 0);
    uint64_t handled = allowed | LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK |
                       LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO;
    SCOPED_FD int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    return ruleset >= 0 && allow(ruleset, workshop, allowed) && allow(ruleset, "/dev/null", to_files) &&
           prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;
}

/* Landlock binds a thread and its children for good, so this has a thread of its own. */
static void *spawn_confined(void *context)
{
    struct start *start = context;
    if (start->landlock >= 1 && !confine_writing(start->workshop, start->landlock))
        start->status = errno;
    else
        start->status =
            process_spawn(start->argv, environ, start->workshop, start->streams, COUNT_OF(start->streams), &start->pid);
    return NULL;
}

/* Sets the supervisor's ends of the script's link and of its lifeline. */
static bool spawn(struct start *start, int *link, int *lifeline, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a socket for the installer");
    *link = ends[0];
    SCOPED_FD int their_link = ends[1];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a pipe for the installer");
    SCOPED_FD int their_lifeline = ends[0];
    *lifeline = ends[1];
    process_mark_lifeline(*lifeline);

    memcpy(start->streams, (int[]){their_link, their_link, -1, their_lifeline}, sizeof start->streams);
    start->status = EAGAIN;
    pthread_t thread;
    if (thread_start(&thread, spawn_confined, start))
        pthread_join(thread, NULL);
    if (start->status == 0)
        return process_tie(their_lifeline, -start->pid) ||
               fail_errno(error, ERROR_UNAVAILABLE, "cannot watch the installer");
    start->pid = 0;
    error_set(error, ERROR_UNAVAILABLE, start->status, "cannot start %s to install packages", start->argv[0]);
    return false;
}

static bool converse(int link, struct slice job, struct wait wait, struct buffer *answer, struct error *error)
{
    for (;;) {
        enum wait_result result = wait_for(link, job.length ? POLLOUT : POLLIN, wait);
        if (result == WAIT_CANCELLED)
            return fail(error, ERROR_CANCELLED, "the run was cancelled");
        if (result != WAIT_READY) {
            fail(error, ERROR_UNAVAILABLE, "installing the packages took too long and was stopped");
            return with_hint(error, "check the connection to the package index");
        }
        char bytes[1024];
        ssize_t count = job.length ? send(link, job.data, job.length, MSG_NOSIGNAL | MSG_DONTWAIT)
                                   : recv(link, bytes, sizeof bytes, MSG_DONTWAIT);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (count <= 0 || answer->length > MAX_ANSWER)
            return true;
        if (job.length)
            job = slice_after(job, (size_t)count);
        else
            buffer_append(answer, (struct slice){bytes, (size_t)count});
    }
}

static bool judge(struct slice text, const char *python, struct error *error)
{
    struct error unreadable;
    SCOPED_JSON yyjson_doc *document = json_parse(text, "the answer", &unreadable);
    yyjson_val *answer = yyjson_doc_get_root(document);
    if (yyjson_is_true(yyjson_obj_get(answer, "installed")))
        return true;
    struct slice message = json_member(answer, "message");
    if (message.length == 0) {
        fail(error, ERROR_UNAVAILABLE, "%s ended without installing the packages", python);
        return with_hint(error, "check that it is Python 3.10 or later");
    }
    bool is_invalid = slice_is(json_member(answer, "error_type"), "invalid_request");
    fail(error, is_invalid ? ERROR_INVALID_REQUEST : ERROR_UNAVAILABLE, "%s", message.data);
    return with_hint(error, "%s", json_member(answer, "hint").data);
}

bool installer_run(struct slice requirements, const struct package_target *target, const char *folder,
                   const char *workshop, struct wait wait, struct error *error)
{
    long landlock = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (landlock < 1 && !target->allow_weaker) {
        fail(error, ERROR_UNAVAILABLE, "Landlock, which confines the installer of packages, is not available");
        return with_hint(error, "use Linux 5.13 or later with landlock in its lsm= list, or pass --allow-weaker");
    }
    SCOPED_BUFFER struct buffer python = {0};
    SCOPED_BUFFER struct buffer script = {0};
    SCOPED_BUFFER struct buffer job = {0};
    if (target->python)
        buffer_append_text(&python, target->python);
    else if (!process_find("python3", &python))
        return fail(error, ERROR_UNAVAILABLE, "installing packages needs python3, which is not on PATH") ||
               with_hint(error, "install it: apt install python3 python3-pip");
    buffer_format(&script, "%s/installer/main.py", folder);
    /* Landlock's first ABI forbids every move between folders, which uv cannot do without. */
    buffer_format(&job, "{\"target\":\"%s\",\"may_use_uv\":%s,\"requirements\":",
                  target->python           ? "native"
                  : target->is_for_machine ? "vm"
                                           : "wasm",
                  landlock == 1 ? "false" : "true");
    json_write_string(&job, requirements);
    buffer_append_text(&job, "}\n");
    if (python.failed || script.failed || job.failed)
        return fail_no_memory(error);
    if (access(script.data, R_OK) != 0) {
        fail_errno(error, ERROR_UNAVAILABLE, "cannot read %s", script.data);
        return with_hint(error, "install Cloche again or run make, or set CLOCHE_LIBEXEC to the folder that holds it");
    }

    char *argv[] = {python.data, "-I", "-S", "-B", "-c", BOOT, (char *)folder, NULL};
    struct start start = {argv, workshop, landlock};
    SCOPED_FD int link = -1;
    SCOPED_FD int lifeline = -1;
    SCOPED_BUFFER struct buffer answer = {0};
    /* The script does nothing until it has its job, and by then it cannot outlive this process. */
    bool answered = spawn(&start, &link, &lifeline, error) && converse(link, buffer_slice(&job), wait, &answer, error);
    if (start.pid > 0) {
        /* Before it is reaped, while the number is still its own. */
        kill(-start.pid, SIGKILL);
        while (waitpid(start.pid, NULL, 0) < 0 && errno == EINTR) {
        }
    }
    return answered && judge(buffer_slice(&answer), python.data, error);
}
