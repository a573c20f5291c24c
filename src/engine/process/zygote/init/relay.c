#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "engine/process/zygote/init/init.h"

#define READ_SIZE (64 * KILOBYTE)
/* Past this much unsent in one direction, the other side is left to wait. */
#define MOST_UNSENT (8 * MEGABYTE)
/* Printing is unbuffered, so a little is left to gather before it is read. */
#define GATHERING_TIME (2 * MILLISECOND)
#define BUSY_TICK (5 * MILLISECOND)
#define IDLE_TICK (50 * MILLISECOND)
/* Measuring may take this part of the init's time, up to the longest tick. */
#define MEASURING_SHARE 20
#define LONGEST_TICK (250 * MILLISECOND)
/* A runner ignores an interrupt that comes before it has started on the code. */
#define INTERRUPT_TICK (300 * MILLISECOND)
#define MOST_DRAINING_READS 256

enum {
    LINK,
    RUNNER,
    STDOUT,
    STDERR,
    LINE,
    DEATHS,
    STREAMS,
    WATCHED_COUNT
};

struct pace {
    uint64_t tick;
    uint64_t next_tick;
    uint64_t next_read; /* of the output */
    uint64_t next_interrupt;
    uint64_t told_cpu;
    bool runner_is_done; /* its channel has closed */
};

static void end(struct init *init, enum ending ending)
{
    if (init->report.ending == ENDING_NONE)
        init->report.ending = ending;
}

/* A live sandbox is asked first. */
static void interrupt(struct init *init, enum ending reason)
{
    if (!init->limits.idle_timeout) {
        end(init, reason);
    } else if (!init->interruption) {
        init->interruption = reason;
        init->deadline = clock_now() + INTERRUPT_GRACE;
    }
}

void relay_fail(struct init *init)
{
    end(init, init->error.type == ERROR_INTERNAL ? ENDING_FAULT : ENDING_BROKE_RULE);
}

/* Reads once, into a frame for the supervisor. Returns as read() does. */
static ssize_t carry(struct init *init, int from, enum frame_type type)
{
    struct buffer *out = &init->link.out;
    size_t before = out->length;
    size_t mark = frame_begin(out, type);
    char *room = buffer_reserve(out, READ_SIZE);
    ssize_t count = !room                   ? 0
                    : type == FRAME_CHANNEL ? recv(from, room, READ_SIZE, MSG_DONTWAIT)
                                            : read(from, room, READ_SIZE);
    if (count > 0)
        buffer_commit(out, (size_t)count);
    frame_end(out, mark);
    if (count <= 0 || (init->is_rerunning && type != FRAME_CHANNEL))
        buffer_truncate(out, before);
    return count < 0 && errno != EAGAIN ? 0 : count;
}

/* Returns the most that either stream gave. */
static size_t carry_output(struct init *init)
{
    size_t most = 0;
    for (size_t i = 0; i < COUNT_OF(init->output); i++) {
        ssize_t count = init->output[i] < 0 ? -1 : carry(init, init->output[i], i ? FRAME_STDERR : FRAME_STDOUT);
        if (count == 0)
            close_fd(&init->output[i]);
        most = count > 0 ? larger(most, (size_t)count) : most;
    }
    return most;
}

static void drain_output(struct init *init)
{
    for (int reads = 0; reads < MOST_DRAINING_READS && carry_output(init) == READ_SIZE;)
        reads++;
}

void relay_drain(struct init *init)
{
    drain_output(init);
    for (int reads = 0; reads < MOST_DRAINING_READS && carry(init, init->runner.socket, FRAME_CHANNEL) > 0;)
        reads++;
}

static void pass_to_runner(struct init *init, const struct pace *pace)
{
    struct frame frame;
    size_t before = init->runner.out.length;
    while (frame_reader_next(&init->link.in, &frame) == FRAME_WHOLE)
        if (frame.type == FRAME_CHANNEL && !pace->runner_is_done)
            buffer_append(&init->runner.out, frame.rest);
        else if (frame.type == FRAME_ABANDON)
            end(init, ENDING_INTERRUPTED);
        else if (frame.type == FRAME_INTERRUPT)
            interrupt(init, ENDING_INTERRUPTED);
        else if (frame.type == FRAME_TIME_UP)
            interrupt(init, ENDING_TIMEOUT);
    /* It is a call, or the answer of a tool that may have changed the host's files. */
    if (init->runner.out.length > before)
        overlays_refresh(&init->space.overlays);
    if (!channel_push(&init->runner))
        init->runner.sent = init->runner.out.length;
}

static void enter_task(struct init *init)
{
    drain_output(init);
    if (!space_enter_task(&init->space, &init->error)) {
        relay_fail(init);
        return;
    }
    if (init->limits.returns == RETURNS_TASK_CHANGES)
        working_files_mark_given(&init->files, init->space.folder);
    init->is_rerunning = false;
    init->deadline = smaller(init->deadline, add_saturating(clock_now(), init->limits.timeout));
    frame_put_raw(&init->link.out, FRAME_ENTERED, (struct slice){0});
    send(init->line, &(char){RUNNER_ENTERING_TASK}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t relay_hear(const struct init *init, char *word, pid_t *sender)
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
    ssize_t count = recvmsg(init->line, &message, MSG_DONTWAIT);
    if (count == 1 && message.msg_controllen && control.header.cmsg_type == SCM_CREDENTIALS)
        memcpy(&credentials, CMSG_DATA(&control.header), sizeof credentials);
    *sender = credentials.pid;
    return count;
}

static void take_word(struct init *init)
{
    char word = 0;
    pid_t sender = 0;
    ssize_t count = relay_hear(init, &word, &sender);
    if (count == 0 || (count < 0 && errno != EAGAIN)) {
        close_fd(&init->line);
    } else if (word == RUNNER_FINISHED) {
        init->report.is_kept = init->limits.idle_timeout && init->report.ending == ENDING_NONE;
        end(init, init->interruption ? init->interruption : ENDING_FINISHED);
    } else if (word == RUNNER_ENTERING_TASK && init->is_rerunning) {
        enter_task(init);
    } else if (word == RUNNER_READY && init->limits.idle_timeout && sender != init->meter.guest &&
               !meter_is_parked(&init->meter, sender)) {
        init->newborn = sender;
    } else if (count > 0) {
        fail(&init->error, ERROR_CRASHED, "it wrote to a descriptor that it did not open");
        end(init, ENDING_TRAPPED);
    }
}

static void judge(struct init *init, int status)
{
    if (meter_was_killed(&init->meter)) {
        end(init, ENDING_MEMORY);
    } else if (init->interruption) {
        end(init, init->interruption);
    } else if (WIFEXITED(status)) {
        init->report.exit_status = (uint32_t)WEXITSTATUS(status);
        end(init, ENDING_EXITED);
    } else if (init->report.ending == ENDING_NONE) {
        const char *name = sigabbrev_np(WTERMSIG(status));
        fail(&init->error, ERROR_CRASHED, "it was ended by the signal %s", name ? name : "of real time");
        end(init, ENDING_TRAPPED);
    }
}

/* An init also reaps what others leave. */
static void take_deaths(struct init *init)
{
    int status = SIGKILL;
    if (init->meter.is_alone) {
        if (read(init->deaths, &status, sizeof status) >= 0)
            judge(init, status);
        return;
    }
    struct signalfd_siginfo notice;
    if (read(init->deaths, &notice, sizeof notice) < 0)
        return;
    for (pid_t dead = 0; (dead = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        copies_note_death(&init->copies, dead);
        if (dead == init->meter.guest)
            judge(init, status);
    }
}

enum ending relay_sample(struct init *init)
{
    const struct launch *limits = &init->limits;
    struct load load = meter_load(&init->meter);
    init->next_sample = clock_now() + BUSY_TICK;
    if (load.memory > limits->ram || load.was_killed)
        return ENDING_MEMORY;
    if (load.threads >= limits->max_processes + init->meter.threads)
        return ENDING_PROCESSES;
    return growth_exceeds(&init->growth, &init->meter, limits->disk) ? ENDING_DISK : ENDING_NONE;
}

/* What has used no CPU time has taken no memory either. */
static void tick(struct init *init, struct pace *pace, uint64_t now)
{
    uint64_t cpu = meter_cpu(&init->meter);
    overlays_refresh(&init->space.overlays);
    if (cpu >= init->limits.cpu)
        interrupt(init, ENDING_CPU);
    if (init->meter.has_run)
        end(init, relay_sample(init));
    if (!init->interruption && cpu >= pace->told_cpu + MILLISECOND && channel_unsent(&init->link) < MOST_UNSENT) {
        size_t mark = frame_begin(&init->link.out, FRAME_USAGE);
        frame_put_number(&init->link.out, pace->told_cpu = cpu);
        frame_end(&init->link.out, mark);
    }
    pace->tick = init->meter.has_run ? BUSY_TICK : smaller(2 * pace->tick, IDLE_TICK);
    pace->next_tick = now + larger(pace->tick, smaller((clock_now() - now) * MEASURING_SHARE, LONGEST_TICK));
}

static bool wait_for_work(const struct init *init, const struct pace *pace, struct pollfd *watched)
{
    uint64_t now = clock_now();
    size_t upward = channel_unsent(&init->link);
    size_t downward = channel_unsent(&init->runner);
    bool reads_output = upward < MOST_UNSENT && now >= pace->next_read;
    short from_runner = (short)((upward < MOST_UNSENT ? POLLIN : 0) | (downward ? POLLOUT : 0));
    watched[LINK] =
        (struct pollfd){init->link.socket, (short)((downward < MOST_UNSENT ? POLLIN : 0) | (upward ? POLLOUT : 0))};
    watched[RUNNER] = (struct pollfd){pace->runner_is_done || !from_runner ? -1 : init->runner.socket, from_runner};
    watched[STDOUT] = (struct pollfd){reads_output ? init->output[0] : -1, POLLIN};
    watched[STDERR] = (struct pollfd){reads_output ? init->output[1] : -1, POLLIN};
    watched[LINE] = (struct pollfd){init->line, POLLIN};
    watched[DEATHS] = (struct pollfd){init->deaths, POLLIN};
    watched[STREAMS] = (struct pollfd){init->limits.idle_timeout ? init->streams.events : -1, POLLIN};
    uint64_t until = smaller(smaller(init->deadline, pace->next_tick), now < pace->next_read ? pace->next_read : NEVER);
    struct timespec left = clock_timespec(until - smaller(until, now));
    return ppoll(watched, WATCHED_COUNT, &left, NULL) >= 0 || errno == EINTR;
}

/* False if the supervisor has gone. */
static bool turn(struct init *init, struct pace *pace)
{
    struct pollfd watched[WATCHED_COUNT];
    pass_to_runner(init, pace);
    if (init->interruption && clock_now() >= pace->next_interrupt) {
        kill(init->meter.guest, SIGINT);
        pace->next_interrupt = clock_now() + INTERRUPT_TICK;
    }
    if (!channel_push(&init->link) || !wait_for_work(init, pace, watched) ||
        watched[LINK].revents & (POLLHUP | POLLERR) || (watched[LINK].revents & POLLIN && !channel_pull(&init->link)))
        return false;
    uint64_t now = clock_now();
    /* What was printed before a call is to be seen before what that prints. */
    bool has_call = watched[RUNNER].revents & (POLLIN | POLLHUP);
    if (has_call || watched[STDOUT].revents || watched[STDERR].revents)
        pace->next_read = carry_output(init) < READ_SIZE / 4 ? now + GATHERING_TIME : 0;
    if (has_call && carry(init, init->runner.socket, FRAME_CHANNEL) == 0)
        pace->runner_is_done = true;
    if (watched[STREAMS].revents)
        streams_serve(init);
    if (watched[LINE].revents)
        take_word(init);
    if (watched[DEATHS].revents && init->report.ending == ENDING_NONE)
        take_deaths(init);
    if (now >= init->deadline)
        (init->interruption ? end : interrupt)(init, init->interruption ? init->interruption : ENDING_TIMEOUT);
    if (now >= pace->next_tick && init->report.ending == ENDING_NONE)
        tick(init, pace, now);
    return true;
}

void relay_run(struct init *init)
{
    uint64_t now = clock_now();
    struct pace pace = {BUSY_TICK, now + BUSY_TICK, now + GATHERING_TIME};
    init->deadline = add_saturating(now, init->is_rerunning ? init->limits.rerun_time : init->limits.timeout);
    while (init->report.ending == ENDING_NONE)
        if (!turn(init, &pace))
            end(init, ENDING_FAULT);
}
