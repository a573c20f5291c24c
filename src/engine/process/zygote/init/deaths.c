#include <signal.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/listing.h"
#include "engine/process/zygote/init/init.h"

#define DEATH_TIME (5 * SECOND)
#define FREEING_TIME (100 * MILLISECOND)
#define RETRY_PAUSE (50 * MICROSECOND)

/* The kernel does not say whom it has killed, so that is put down to whatever fails soon after. */
static void tell_owner(struct init *init, struct stream *owner, pid_t dead, int status, const struct rusage *usage)
{
    if (status && !owner->ending && limits_blame_kernel(init))
        limits_blame_memory(owner);
    owner->is_due |= owner->type->reap(init, owner, dead, status, usage);
}

/* It is not yet reaped, so it can still be told whose it was. */
static pid_t next_dead(void)
{
    siginfo_t change = {0};
    return waitid(P_ALL, 0, &change, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 ? change.si_pid : 0;
}

/* An init also reaps what others leave. */
void deaths_take(struct init *init)
{
    int status = SIGKILL;
    struct signalfd_siginfo notice;
    struct rusage usage;
    if (init->meter.is_alone) {
        if (read(init->deaths, &status, sizeof status) >= 0)
            interpreter_judge_death(init, status);
        return;
    }
    (void)!read(init->deaths, &notice, sizeof notice);
    for (pid_t dead = 0; (dead = next_dead());) {
        struct stream *owner = streams_find_owner(init, dead);
        if (wait4(dead, &status, __WALL, &usage) != dead)
            return;
        bool is_interpreter = init->copies.active && dead == init->copies.active->guest;
        copies_note_death(&init->copies, dead);
        init->newborn = dead == init->newborn ? 0 : init->newborn;
        init->meter.helper = dead == init->meter.helper ? 0 : init->meter.helper;
        if (is_interpreter)
            interpreter_judge_death(init, status);
        else if (owner)
            tell_owner(init, owner, dead, status, &usage);
    }
}

static bool has_ended(pid_t process, uint64_t patience)
{
    SCOPED_FD int handle = (int)syscall(SYS_pidfd_open, process, 0);
    struct timespec time = clock_timespec(patience);
    return handle < 0 || ppoll(&(struct pollfd){handle, POLLIN}, 1, &time, NULL) == 1;
}

void deaths_await(pid_t process)
{
    has_ended(process, FREEING_TIME);
}

static bool is_victim(struct init *init, pid_t process, unsigned victims)
{
    if (process == 1 || process == init->meter.helper || copies_is_interpreter(&init->copies, process) ||
        (!(victims & KILL_IN_EVERY_COPY) && meter_is_parked(&init->meter, process)))
        return false;
    const struct stream *owner = streams_find_owner(init, process);
    return victims & (!owner ? KILL_OTHERS : owner->role == ROLE_EXEC ? KILL_EXECS : KILL_SPAWNED);
}

/* Returns how many were still alive. Whose a process is may be known only from its parent, so all are judged first. */
static size_t kill_once(struct init *init, unsigned victims)
{
    SCOPED_LISTING DIR *processes = listing_open(init->space.proc, ".");
    SCOPED_BUFFER struct buffer ids = {0};
    for (pid_t process = 0; (process = listing_next_number(processes));)
        if (is_victim(init, process, victims) && !has_ended(process, 0))
            buffer_append(&ids, (struct slice){(const char *)&process, sizeof process});
    for (struct frame rest = {.rest = buffer_slice(&ids)}; rest.rest.length;)
        kill((pid_t)frame_take_integer(&rest, sizeof(pid_t)), SIGKILL);
    return ids.length / sizeof(pid_t) + (ids.failed || !processes);
}

bool deaths_kill(struct init *init, unsigned victims)
{
    bool has_killed = false;
    for (uint64_t deadline = clock_now() + DEATH_TIME; !init->meter.is_alone && !init->is_over;) {
        if (!kill_once(init, victims)) {
            deaths_take(init);
            break;
        }
        has_killed = true;
        init->is_over = clock_now() > deadline;
        nanosleep(&(struct timespec){.tv_nsec = RETRY_PAUSE}, NULL);
    }
    return has_killed;
}

void deaths_kill_all(const struct init *init)
{
    if (has_namespaces(init->space.zygote) && getpid() == 1)
        kill(-1, SIGKILL);
    else if (init->guest >= 0 && syscall(SYS_pidfd_send_signal, init->guest, SIGKILL, NULL, 0) == 0)
        (void)wait_for(init->guest, POLLIN, (struct wait){clock_now() + DEATH_TIME, -1});
}
