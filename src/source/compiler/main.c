/* cloche-compiler FOLDER typescript: runs esbuild confined, and stands between it and the supervisor, so that
 * the supervisor reads only Cloche's own frames. esbuild dies with this process. */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "confine/confine.h"
#include "confine/helper.h"
#include "source/compiler/esbuild.h"

#define ESBUILD_MEMORY GIGABYTE

static _Noreturn void become_esbuild(const char *program, pid_t parent, int input, int output)
{
    char *const argv[] = {"esbuild", "--service=" ESBUILD_VERSION, NULL};
    /* One thread at work is the quickest for one file. So is a heap that stays in the cache. */
    char *const environment[] = {"GOMAXPROCS=1", "GOGC=200", "GOMEMLIMIT=512MiB", "GODEBUG=asyncpreemptoff=1", NULL};
    struct error error;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && dup2(input, STDIN_FILENO) >= 0 &&
        dup2(output, STDOUT_FILENO) >= 0 && close(HELPER_CHANNEL_FD) == 0 && close(HELPER_LIFELINE_FD) == 0 &&
        setrlimit(RLIMIT_DATA, &(struct rlimit){ESBUILD_MEMORY, ESBUILD_MEMORY}) == 0 &&
        confine_system_calls(CONFINE_ESBUILD, -1, &error))
        execve(program, argv, environment);
    _exit(1);
}

static bool start_esbuild(struct esbuild *esbuild, const char *program, struct error *error)
{
    int to[2];
    int from[2];
    pid_t parent = getpid();
    pid_t child = pipe2(to, O_CLOEXEC) == 0 && pipe2(from, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot start esbuild");
    if (child == 0)
        become_esbuild(program, parent, to[0], from[1]);
    close(to[0]);
    close(from[1]);
    *esbuild = (struct esbuild){.pidfd = (int)syscall(SYS_pidfd_open, child, 0), .input = to[1], .output = from[0]};
    return true;
}

static bool set_up(struct esbuild *esbuild, const char *folder, unsigned *isolation, struct error *error)
{
    SCOPED_BUFFER struct buffer program = {0};
    buffer_format(&program, "%s/esbuild", folder);
    bool has_landlock = false;
    if (!confine_tie_to(HELPER_LIFELINE_FD, error) || !confine_privileges(error) ||
        !confine_paths(buffer_text(&program), &has_landlock, error) ||
        !start_esbuild(esbuild, buffer_text(&program), error) || !confine_system_calls(CONFINE_RELAY, -1, error))
        return false;
    *isolation = ISOLATION_SECCOMP | (has_landlock ? ISOLATION_LANDLOCK : 0U);
    if (esbuild_greet(esbuild))
        return true;
    fail(error, ERROR_UNAVAILABLE, "%s did not start as esbuild " ESBUILD_VERSION, buffer_text(&program));
    return with_hint(error, "install Cloche again, or run make");
}

static void write_answer(struct buffer *out, const struct esbuild_answer *answer)
{
    size_t mark = frame_begin(out, answer->rejected ? FRAME_REJECTED : FRAME_COMPILED);
    if (answer->rejected) {
        frame_put_bytes(out, answer->message);
        frame_put_number(out, answer->line);
        frame_put_bytes(out, answer->line_text);
    } else {
        frame_put_bytes(out, answer->text);
    }
    frame_end(out, mark);
}

/* `<T>x` is a cast in TypeScript and a tag in TSX, so source that fails as one is tried as the other. If both
 * fail, the error is that of the reading that got further. */
static bool compile(struct esbuild *esbuild, struct slice name, struct slice text, bool wants_map, struct buffer *out)
{
    bool with_jsx = slice_ends(name, ".tsx") || slice_ends(name, ".jsx");
    struct esbuild_answer first;
    struct esbuild_answer second;
    if (!esbuild_transform(esbuild, text, with_jsx, wants_map, &first))
        return false;
    write_answer(out, &first);
    if (!first.rejected)
        return true;
    if (!esbuild_transform(esbuild, text, !with_jsx, wants_map, &second))
        return false;
    if (!second.rejected || second.line > first.line) {
        buffer_clear(out);
        write_answer(out, &second);
    }
    return true;
}

static bool serve_one(struct esbuild *esbuild, struct channel *channel)
{
    struct frame frame;
    if (channel_receive(channel, WAIT_FOREVER, &frame) != WAIT_READY || frame.type != FRAME_COMPILE)
        return false;
    struct slice name = frame_take_bytes(&frame);
    struct slice text = frame_take_bytes(&frame);
    bool wants_map = frame_take_number(&frame);
    return frame_is_spent(&frame) && compile(esbuild, name, text, wants_map, &channel->out) && channel_flush(channel);
}

int main(int argc, char **argv)
{
    struct channel channel = channel_make(HELPER_CHANNEL_FD, MAX_FRAME_FROM_SUPERVISOR);
    struct esbuild esbuild = {.pidfd = -1};
    struct error error = {0};
    unsigned isolation = 0;
    if (argc != 3)
        return 2;
    bool ready = set_up(&esbuild, argv[1], &isolation, &error);
    if (helper_announce(&channel, isolation, &error) && ready)
        while (serve_one(&esbuild, &channel)) {
        }
    /* Reaped here, since the first process of a container may reap nothing. */
    siginfo_t end;
    if (syscall(SYS_pidfd_send_signal, esbuild.pidfd, SIGKILL, NULL, 0) == 0)
        waitid(P_PIDFD, (id_t)esbuild.pidfd, &end, WEXITED);
    _exit(0);
}
