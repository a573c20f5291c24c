#include "engine/process/zygote/spawner.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/file.h"
#include "model/request/variables.h"
#include "wire/parcel.h"

#define NOT_RUNNABLE 126
#define NOT_FOUND 127
#define INIT_PID 1
#define STACK_SIZE (64 * KILOBYTE)
#define MAX_COMMAND_SIZE (8 * MEGABYTE)
#define MOST_DISCARDED_PIPES 256

/* The child shares this process's memory until it runs the command, and this process waits until then. */
struct child {
    bool has_terminal;
    const int *streams;
    int folder;
    const char *path; /* NULL if the program was not found */
    char **arguments;
    char **environment;
    struct spawner_answer outcome;
};

static bool say(struct spawner_answer answer)
{
    return send(RUNNER_CHANNEL_FD, &answer, sizeof answer, MSG_NOSIGNAL) == sizeof answer;
}

static int give_up(struct child *child, enum spawn_step step)
{
    child->outcome.step = step;
    child->outcome.failure = errno;
    return NOT_RUNNABLE;
}

/* As a shell does. */
static int complain(const char *name, const char *cause, int status)
{
    struct iovec line[] = {
        {(char *)name, strlen(name)}, {(char *)": ", 2}, {(char *)cause, strlen(cause)}, {(char *)"\n", 1}};
    line[0].iov_len = smaller(line[0].iov_len, KILOBYTE);
    return writev(STDERR_FILENO, line, COUNT_OF(line)) < 0 ? NOT_RUNNABLE : status;
}

static int become_command(void *context)
{
    struct child *child = context;
    if (setsid() < 0 || !say((struct spawner_answer){SPAWNER_FORKED}))
        return give_up(child, SPAWN_PROCESS);
    if (fchdir(child->folder) != 0)
        return give_up(child, SPAWN_FOLDER);
    /* This process's own 0 to 2 are open, so the streams are not among them. All else closes on exec. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (dup2(child->streams[fd], fd) < 0)
            return give_up(child, SPAWN_PROCESS);
    if (child->has_terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) != 0)
        return give_up(child, SPAWN_TERMINAL);
    if (!child->path)
        return complain(child->arguments[0], "command not found", NOT_FOUND);
    execve(child->path, child->arguments, child->environment);
    if (errno == EAGAIN || errno == ENOMEM || errno == E2BIG)
        return give_up(child, SPAWN_PROCESS);
    return complain(child->arguments[0], strerrordesc_np(errno), errno == ENOENT ? NOT_FOUND : NOT_RUNNABLE);
}

/* By the command's own PATH, from its own folder. */
static bool find_program(int folder, const char *name, struct slice environment, struct buffer *path)
{
    if (strchr(name, '/')) {
        buffer_append_text(path, name);
        return true;
    }
    for (struct slice rest = slice_after(variables_find(environment, slice_of("PATH")), strlen("PATH="));
         rest.length;) {
        struct slice place = slice_split(&rest, ':');
        struct stat status;
        buffer_clear(path);
        buffer_append(path, place.length ? place : slice_of("."));
        buffer_format(path, "/%s", name);
        if (fstatat(folder, buffer_text(path), &status, 0) == 0 && S_ISREG(status.st_mode) && status.st_mode & 0111)
            return true;
    }
    return false;
}

static struct spawner_answer start(struct frame *order, const int *fds)
{
    static _Alignas(16) char stack[STACK_SIZE];
    struct error ignored;
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_BUFFER struct buffer path = {0};
    bool is_read = lseek(fds[SPAWNER_COMMAND], 0, SEEK_SET) == 0 &&
                   file_read_from(fds[SPAWNER_COMMAND], "the command", MAX_COMMAND_SIZE, -1, &text, &ignored);
    struct frame fields = {.rest = buffer_slice(&text)};
    buffer_append(&path, frame_take_bytes(&fields));
    SCOPED_FREE char **arguments = frame_strings(frame_take_bytes(&fields));
    struct slice variables = frame_take_bytes(&fields);
    SCOPED_FREE char **environment = frame_strings(variables);
    if (!is_read || !arguments || !*arguments || !environment)
        return (struct spawner_answer){SPAWNER_DONE, SPAWN_PROCESS, ENOMEM};
    SCOPED_FD int folder = open(buffer_text(&path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return (struct spawner_answer){SPAWNER_DONE, SPAWN_FOLDER, errno};
    buffer_clear(&path);
    struct child child = {.streams = fds + SPAWNER_STDIN, folder, NULL, arguments, environment, {SPAWNER_DONE}};
    child.has_terminal = frame_take_number(order);
    child.path = find_program(folder, arguments[0], variables, &path) ? buffer_text(&path) : NULL;
    if (clone(become_command, stack + STACK_SIZE, CLONE_VM | CLONE_VFORK | CLONE_PARENT | SIGCHLD, &child) < 0)
        give_up(&child, SPAWN_PROCESS);
    return child.outcome;
}

/* The first is the init's socket, and the rest are pipes. */
struct watched {
    struct pollfd all[1 + MOST_DISCARDED_PIPES];
    nfds_t count;
};

static bool take_order(struct watched *watched)
{
    SCOPED_PARCEL struct parcel parcel;
    if (!parcel_receive(RUNNER_CHANNEL_FD, &parcel))
        return false;
    if (parcel.frame.type == FRAME_DISCARD) {
        if (watched->count < COUNT_OF(watched->all))
            watched->all[watched->count++] = (struct pollfd){parcel_take_fd(&parcel), POLLIN};
        return true;
    }
    if (parcel.count != SPAWNER_FD_COUNT)
        return false;
    struct spawner_answer outcome = start(&parcel.frame, parcel.fds);
    /* First, so that the init sees the command's pipes close with it. */
    parcel_free(&parcel);
    return say(outcome);
}

/* What a command leaves running would die of SIGPIPE if nobody read its output. Reading it here makes the sandbox pay
 * for that. */
static void discard(struct watched *watched)
{
    static char bytes[64 * KILOBYTE];
    for (nfds_t i = watched->count - 1; i > 0; i--) {
        ssize_t count = watched->all[i].revents ? read(watched->all[i].fd, bytes, sizeof bytes) : 1;
        if (count == 0 || (count < 0 && errno != EAGAIN)) {
            close(watched->all[i].fd);
            watched->all[i] = watched->all[--watched->count];
        }
    }
}

static bool settle_in(void)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    /* The process that brought it into the namespace may not have gone yet, and would get its children. */
    while (getppid() != INIT_PID)
        sched_yield();
    return sigprocmask(SIG_SETMASK, &none, NULL) == 0 && prctl(PR_SET_DUMPABLE, 0) == 0 &&
           prctl(PR_SET_NAME, "spawner") == 0 && chdir("/") == 0;
}

void spawner_serve(void)
{
    static struct watched watched = {{{RUNNER_CHANNEL_FD, POLLIN}}, 1};
    bool goes_on = settle_in() && say((struct spawner_answer){SPAWNER_READY});
    while (goes_on) {
        if (poll(watched.all, watched.count, -1) < 0 && errno != EINTR)
            break;
        discard(&watched);
        goes_on = !watched.all[0].revents || take_order(&watched);
    }
    _exit(0);
}
