#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "engine/process/nursery/holder.h"

#define READ_SIZE (64 * KILOBYTE)
/* Past this much unsent in one direction, the other side is left to wait. */
#define MOST_UNSENT (8 * MEGABYTE)
/* Printing is unbuffered, so a little is left to gather before it is read. */
#define GATHERING_TIME (2 * MILLISECOND)
#define BUSY_TICK (5 * MILLISECOND)
#define IDLE_TICK (50 * MILLISECOND)
/* Measuring may take this part of the holder's time, up to the longest tick. */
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

static void end(struct holder *holder, enum ending ending)
{
    if (holder->report.ending == ENDING_NONE)
        holder->report.ending = ending;
}

/* A live sandbox is asked first. */
static void interrupt(struct holder *holder, enum ending reason)
{
    if (!holder->limits.idle_timeout) {
        end(holder, reason);
    } else if (!holder->interruption) {
        holder->interruption = reason;
        holder->deadline = clock_now() + INTERRUPT_GRACE;
    }
}

void relay_fail(struct holder *holder)
{
    end(holder, holder->error.type == ERROR_INTERNAL ? ENDING_FAULT : ENDING_BROKE_RULE);
}

/* Reads once, into a frame for the supervisor. Returns as read() does. */
static ssize_t carry(struct holder *holder, int from, enum frame_type type)
{
    struct buffer *out = &holder->link.out;
    size_t before = out->length;
    size_t mark = frame_begin(out, type);
    char *room = buffer_reserve(out, READ_SIZE);
    ssize_t count = !room                   ? 0
                    : type == FRAME_CHANNEL ? recv(from, room, READ_SIZE, MSG_DONTWAIT)
                                            : read(from, room, READ_SIZE);
    if (count > 0)
        buffer_commit(out, (size_t)count);
    frame_end(out, mark);
    if (count <= 0 || (holder->is_rerunning && type != FRAME_CHANNEL))
        buffer_truncate(out, before);
    return count < 0 && errno != EAGAIN ? 0 : count;
}

/* Returns the most that either stream gave. */
static size_t carry_output(struct holder *holder)
{
    size_t most = 0;
    for (size_t i = 0; i < COUNT_OF(holder->output); i++) {
        ssize_t count = holder->output[i] < 0 ? -1 : carry(holder, holder->output[i], i ? FRAME_STDERR : FRAME_STDOUT);
        if (count == 0)
            close_fd(&holder->output[i]);
        most = count > 0 ? larger(most, (size_t)count) : most;
    }
    return most;
}

static void drain_output(struct holder *holder)
{
    for (int reads = 0; reads < MOST_DRAINING_READS && carry_output(holder) == READ_SIZE;)
        reads++;
}

void relay_drain(struct holder *holder)
{
    drain_output(holder);
    for (int reads = 0; reads < MOST_DRAINING_READS && carry(holder, holder->runner.socket, FRAME_CHANNEL) > 0;)
        reads++;
}

static void pass_to_runner(struct holder *holder, const struct pace *pace)
{
    struct frame frame;
    size_t before = holder->runner.out.length;
    while (frame_reader_next(&holder->link.in, &frame) == FRAME_WHOLE)
        if (frame.type == FRAME_CHANNEL && !pace->runner_is_done)
            buffer_append(&holder->runner.out, frame.rest);
        else if (frame.type == FRAME_ABANDON)
            end(holder, ENDING_INTERRUPTED);
        else if (frame.type == FRAME_INTERRUPT)
            interrupt(holder, ENDING_INTERRUPTED);
        else if (frame.type == FRAME_TIME_UP)
            interrupt(holder, ENDING_TIMEOUT);
    /* It is a call, or the answer of a tool that may have changed the host's files. */
    if (holder->runner.out.length > before)
        overlays_refresh(&holder->space.overlays);
    if (!channel_push(&holder->runner))
        holder->runner.sent = holder->runner.out.length;
}

static void enter_task(struct holder *holder)
{
    drain_output(holder);
    if (!space_enter_task(&holder->space, &holder->error)) {
        relay_fail(holder);
        return;
    }
    if (holder->limits.returns == RETURNS_TASK_CHANGES)
        working_files_mark_given(&holder->files, holder->space.folder);
    holder->is_rerunning = false;
    holder->deadline = smaller(holder->deadline, add_saturating(clock_now(), holder->limits.timeout));
    frame_put_raw(&holder->link.out, FRAME_ENTERED, (struct slice){0});
    send(holder->line, &(char){RUNNER_ENTERING_TASK}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t relay_hear(const struct holder *holder, char *word, pid_t *sender)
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
    ssize_t count = recvmsg(holder->line, &message, MSG_DONTWAIT);
    if (count == 1 && message.msg_controllen && control.header.cmsg_type == SCM_CREDENTIALS)
        memcpy(&credentials, CMSG_DATA(&control.header), sizeof credentials);
    *sender = credentials.pid;
    return count;
}

static void take_word(struct holder *holder)
{
    char word = 0;
    pid_t sender = 0;
    ssize_t count = relay_hear(holder, &word, &sender);
    if (count == 0 || (count < 0 && errno != EAGAIN)) {
        close_fd(&holder->line);
    } else if (word == RUNNER_FINISHED) {
        holder->report.is_kept = holder->limits.idle_timeout && holder->report.ending == ENDING_NONE;
        end(holder, holder->interruption ? holder->interruption : ENDING_FINISHED);
    } else if (word == RUNNER_ENTERING_TASK && holder->is_rerunning) {
        enter_task(holder);
    } else if (word == RUNNER_READY && holder->limits.idle_timeout && sender != holder->meter.guest &&
               !meter_is_parked(&holder->meter, sender)) {
        holder->newborn = sender;
    } else if (count > 0) {
        fail(&holder->error, ERROR_CRASHED, "it wrote to a descriptor that it did not open");
        end(holder, ENDING_TRAPPED);
    }
}

static void judge(struct holder *holder, int status)
{
    if (meter_was_killed(&holder->meter)) {
        end(holder, ENDING_MEMORY);
    } else if (holder->interruption) {
        end(holder, holder->interruption);
    } else if (WIFEXITED(status)) {
        holder->report.exit_status = (uint32_t)WEXITSTATUS(status);
        end(holder, ENDING_EXITED);
    } else if (holder->report.ending == ENDING_NONE) {
        const char *name = sigabbrev_np(WTERMSIG(status));
        fail(&holder->error, ERROR_CRASHED, "it was ended by the signal %s", name ? name : "of real time");
        end(holder, ENDING_TRAPPED);
    }
}

/* An init also reaps what others leave. */
static void take_deaths(struct holder *holder)
{
    int status = SIGKILL;
    if (holder->meter.is_alone) {
        if (read(holder->deaths, &status, sizeof status) >= 0)
            judge(holder, status);
        return;
    }
    struct signalfd_siginfo notice;
    if (read(holder->deaths, &notice, sizeof notice) < 0)
        return;
    for (pid_t dead = 0; (dead = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        copies_note_death(&holder->copies, dead);
        if (dead == holder->meter.guest)
            judge(holder, status);
    }
}

enum ending relay_sample(struct holder *holder)
{
    const struct launch *limits = &holder->limits;
    struct load load = meter_load(&holder->meter);
    holder->next_sample = clock_now() + BUSY_TICK;
    if (load.memory > limits->ram || load.was_killed)
        return ENDING_MEMORY;
    if (load.threads >= limits->max_processes + holder->meter.threads)
        return ENDING_PROCESSES;
    return growth_exceeds(&holder->growth, &holder->meter, limits->disk) ? ENDING_DISK : ENDING_NONE;
}

/* What has used no CPU time has taken no memory either. */
static void tick(struct holder *holder, struct pace *pace, uint64_t now)
{
    uint64_t cpu = meter_cpu(&holder->meter);
    overlays_refresh(&holder->space.overlays);
    if (cpu >= holder->limits.cpu)
        interrupt(holder, ENDING_CPU);
    if (holder->meter.has_run)
        end(holder, relay_sample(holder));
    if (!holder->interruption && cpu >= pace->told_cpu + MILLISECOND && channel_unsent(&holder->link) < MOST_UNSENT) {
        size_t mark = frame_begin(&holder->link.out, FRAME_USAGE);
        frame_put_number(&holder->link.out, pace->told_cpu = cpu);
        frame_end(&holder->link.out, mark);
    }
    pace->tick = holder->meter.has_run ? BUSY_TICK : smaller(2 * pace->tick, IDLE_TICK);
    pace->next_tick = now + larger(pace->tick, smaller((clock_now() - now) * MEASURING_SHARE, LONGEST_TICK));
}

static bool wait_for_work(const struct holder *holder, const struct pace *pace, struct pollfd *watched)
{
    uint64_t now = clock_now();
    size_t upward = channel_unsent(&holder->link);
    size_t downward = channel_unsent(&holder->runner);
    bool reads_output = upward < MOST_UNSENT && now >= pace->next_read;
    short from_runner = (short)((upward < MOST_UNSENT ? POLLIN : 0) | (downward ? POLLOUT : 0));
    watched[LINK] =
        (struct pollfd){holder->link.socket, (short)((downward < MOST_UNSENT ? POLLIN : 0) | (upward ? POLLOUT : 0))};
    watched[RUNNER] = (struct pollfd){pace->runner_is_done || !from_runner ? -1 : holder->runner.socket, from_runner};
    watched[STDOUT] = (struct pollfd){reads_output ? holder->output[0] : -1, POLLIN};
    watched[STDERR] = (struct pollfd){reads_output ? holder->output[1] : -1, POLLIN};
    watched[LINE] = (struct pollfd){holder->line, POLLIN};
    watched[DEATHS] = (struct pollfd){holder->deaths, POLLIN};
    uint64_t until =
        smaller(smaller(holder->deadline, pace->next_tick), now < pace->next_read ? pace->next_read : NEVER);
    struct timespec left = clock_timespec(until - smaller(until, now));
    return ppoll(watched, WATCHED_COUNT, &left, NULL) >= 0 || errno == EINTR;
}

/* False if the supervisor has gone. */
static bool turn(struct holder *holder, struct pace *pace)
{
    struct pollfd watched[WATCHED_COUNT];
    pass_to_runner(holder, pace);
    if (holder->interruption && clock_now() >= pace->next_interrupt) {
        kill(holder->meter.guest, SIGINT);
        pace->next_interrupt = clock_now() + INTERRUPT_TICK;
    }
    if (!channel_push(&holder->link) || !wait_for_work(holder, pace, watched) ||
        watched[LINK].revents & (POLLHUP | POLLERR) || (watched[LINK].revents & POLLIN && !channel_pull(&holder->link)))
        return false;
    uint64_t now = clock_now();
    /* What was printed before a call is to be seen before what that prints. */
    bool has_call = watched[RUNNER].revents & (POLLIN | POLLHUP);
    if (has_call || watched[STDOUT].revents || watched[STDERR].revents)
        pace->next_read = carry_output(holder) < READ_SIZE / 4 ? now + GATHERING_TIME : 0;
    if (has_call && carry(holder, holder->runner.socket, FRAME_CHANNEL) == 0)
        pace->runner_is_done = true;
    if (watched[LINE].revents)
        take_word(holder);
    if (watched[DEATHS].revents && holder->report.ending == ENDING_NONE)
        take_deaths(holder);
    if (now >= holder->deadline)
        (holder->interruption ? end : interrupt)(holder, holder->interruption ? holder->interruption : ENDING_TIMEOUT);
    if (now >= pace->next_tick && holder->report.ending == ENDING_NONE)
        tick(holder, pace, now);
    return true;
}

void relay_run(struct holder *holder)
{
    uint64_t now = clock_now();
    struct pace pace = {BUSY_TICK, now + BUSY_TICK, now + GATHERING_TIME};
    holder->deadline = add_saturating(now, holder->is_rerunning ? holder->limits.rerun_time : holder->limits.timeout);
    while (holder->report.ending == ENDING_NONE)
        if (!turn(holder, &pace))
            end(holder, ENDING_FAULT);
}
