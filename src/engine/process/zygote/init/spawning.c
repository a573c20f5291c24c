#include "engine/process/zygote/init/spawning.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "engine/process/zygote/init/init.h"

#define HIGHEST_TAG (UINT64_C(1) << 40)
#define MOST_ATTEMPTS 3
#define PATIENCE (5 * SECOND)
#define NUDGE_TIME (50 * MILLISECOND)
/* The spawner goes on a moment before its child has become the command. */
#define EXEC_TIME (250 * MILLISECOND)
#define QUEUE_TIME (200 * MICROSECOND)

static bool open_spawner(struct init *init)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    SCOPED_FD int ours = ends[0];
    SCOPED_FD int theirs = ends[1];
    SCOPED_FD int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    struct fork_request request = init->entry;
    request.fds[FORK_STDIN] = request.fds[FORK_STDOUT] = request.fds[FORK_STDERR] = request.fds[FORK_INIT] = nothing;
    request.fds[FORK_CHANNEL] = theirs;
    if (nothing < 0 || fcntl(ours, F_SETFL, O_NONBLOCK) != 0 ||
        setsockopt(ours, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) != 0 ||
        !fork_request_send(init->space.zygote->spawner_template, &request))
        return false;
    init->spawner.socket = take_fd(&ours);
    init->spawner.is_open = true;
    return true;
}

/* The watcher only borrows the socket. */
static void stop_watching(struct init *init, struct spawning *spawning)
{
    (void)watcher_set(init, &spawning->watcher, 0);
    spawning->watcher.fd = -1;
}

static void close_spawner(struct init *init)
{
    struct spawner *spawner = &init->spawner;
    stop_watching(init, spawner->current);
    if (init->meter.helper)
        kill(init->meter.helper, SIGKILL);
    if (spawner->is_open)
        close(spawner->socket);
    init->meter.helper = 0;
    spawner->is_open = spawner->is_ready = false;
}

static void finish(struct init *init, struct spawning *spawning, enum spawn_step step, int failure)
{
    spawning->is_done = true;
    spawning->step = step;
    spawning->failure = failure;
    for (size_t i = 0; i < SPAWNER_FD_COUNT; i++)
        close_fd(&spawning->fds[i]);
    if (init->spawner.current == spawning) {
        stop_watching(init, spawning);
        init->spawner.current = NULL;
        init->meter.spawning_until = clock_now() + EXEC_TIME;
    }
}

static bool is_child(pid_t process)
{
    siginfo_t ignored;
    return process > 1 && waitid(P_PID, (id_t)process, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

/* Returns as recv() does. */
static ssize_t hear(int socket, struct spawner_answer *answer, pid_t *sender)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct ucred credentials = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){answer, sizeof *answer},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    ssize_t count = recvmsg(socket, &message, 0);
    if (count > 0 && message.msg_controllen && control.header.cmsg_type == SCM_CREDENTIALS)
        memcpy(&credentials, CMSG_DATA(&control.header), sizeof credentials);
    *sender = credentials.pid;
    return count;
}

static void watch_cpu(struct init *init, pid_t process)
{
    struct spawner *spawner = &init->spawner;
    pid_t *place = &spawner->watched[spawner->watched_count++ % COUNT_OF(spawner->watched)];
    if (*place)
        meter_unwatch(&init->meter, *place);
    meter_watch(&init->meter, *place = process);
}

static bool take_answer(struct init *init, struct spawning *spawning, const struct spawner_answer *answer, pid_t sender)
{
    struct spawner *spawner = &init->spawner;
    if (answer->word == SPAWNER_READY && !spawner->is_ready && is_child(sender)) {
        init->meter.helper = sender;
        watch_cpu(init, sender);
        /* The interpreter gets back the place that the spawner takes. */
        if (init->copies.active && init->copies.active->guest)
            (void)limits_apply(init, init->copies.active->guest);
        return spawner->is_ready = limits_apply(init, sender);
    }
    if (answer->word == SPAWNER_FORKED && spawning->is_sent && !spawning->child && is_child(sender)) {
        spawning->child = sender;
        return true;
    }
    if (answer->word != SPAWNER_DONE || !spawning->is_sent || !(spawning->child || answer->failure))
        return false;
    finish(init, spawning, answer->step, answer->failure);
    return true;
}

static bool send_order(struct init *init, struct spawning *spawning)
{
    struct rlimit most;
    SCOPED_BUFFER struct buffer order = {0};
    if (getrlimit(TAG_RESOURCE, &most) != 0)
        return false;
    spawning->tag = smaller(most.rlim_max, HIGHEST_TAG) - ++init->spawner.tags_given;
    if (!init->meter.helper ||
        prlimit(init->meter.helper, TAG_RESOURCE, &(struct rlimit){spawning->tag, spawning->tag}, NULL) != 0)
        return false;
    process_pair_write(&order, FRAME_ORDER, spawning->has_terminal, 0);
    return spawning->is_sent = parcel_send(init->spawner.socket, &order, spawning->fds, SPAWNER_FD_COUNT);
}

/* False if this spawner is of no more use. */
static bool converse(struct init *init, struct spawning *spawning)
{
    struct spawner *spawner = &init->spawner;
    if (!spawner->is_open && !open_spawner(init))
        return false;
    /* Each answer is allowed once, so this ends. */
    while (!spawning->is_done && (spawning->is_sent || !spawner->is_ready)) {
        struct spawner_answer answer;
        pid_t sender = 0;
        ssize_t count = hear(spawner->socket, &answer, &sender);
        if (count < 0 && errno == EAGAIN)
            break;
        if (count != sizeof answer || !take_answer(init, spawning, &answer, sender))
            return false;
    }
    if (spawning->is_done)
        return true;
    if (init->meter.helper)
        kill(init->meter.helper, SIGCONT);
    spawning->watcher.fd = spawner->socket;
    return (spawning->is_sent || !spawner->is_ready || send_order(init, spawning)) &&
           watcher_set(init, &spawning->watcher, EPOLLIN) && clock_now() < spawning->given_up_at;
}

uint64_t spawning_advance(struct init *init, struct spawning *spawning)
{
    if (spawning->is_done)
        return NEVER;
    if (init->spawner.current && init->spawner.current != spawning)
        return clock_now() + QUEUE_TIME;
    if (!init->spawner.current)
        spawning->given_up_at = clock_now() + PATIENCE;
    init->spawner.current = spawning;
    init->meter.spawning_until = NEVER;
    while (!spawning->is_done && !converse(init, spawning)) {
        close_spawner(init);
        spawning->is_sent = false;
        spawning->given_up_at = clock_now() + PATIENCE;
        if (spawning->child || ++spawning->attempts == MOST_ATTEMPTS)
            finish(init, spawning, SPAWN_PROCESS, spawning->child ? 0 : ECHILD);
    }
    return spawning->is_done ? NEVER : clock_now() + NUDGE_TIME;
}

void spawning_close(struct init *init, struct spawning *spawning)
{
    if (init->spawner.current == spawning && (spawning->is_sent || !init->spawner.is_ready))
        close_spawner(init);
    if (!spawning->is_done)
        finish(init, spawning, SPAWN_PROCESS, spawning->child ? 0 : ECANCELED);
}

void spawner_discard(struct init *init, int pipe)
{
    SCOPED_BUFFER struct buffer order = {0};
    frame_put_raw(&order, FRAME_DISCARD, (struct slice){0});
    if (init->spawner.is_ready)
        (void)parcel_send(init->spawner.socket, &order, &pipe, 1);
}
