/* A signal makes the kernel save a thread's registers, mask and alternate stack on the thread's own stack. The handler
 * then ends the thread without unwinding. In a fork, a new thread takes over that stack and the thread-local storage,
 * and returns from the handler. All that the program sees is a wait that was interrupted. */
#include "engine/process/zygote/deno/threads.h"

#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "base/clock.h"
#include "engine/process/zygote/thread_state.h"

#define SUSPEND_SIGNAL SIGURG
#define SUSPEND_TIME (20 * SECOND)
#define SUSPEND_TICK (MILLISECOND / 10)
#define START_STACK_SIZE (8 * KILOBYTE)
#define NEW_THREAD                                                                                                     \
    (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS |                 \
     CLONE_PARENT_SETTID)

/* It lies in the handler's frame. */
struct thread {
    _Alignas(16) char start_stack[START_STACK_SIZE];
    struct thread *next;
    struct thread_state state;
    void *storage;
    char name[16];
    ucontext_t handler;
    volatile bool is_resumed;
};

static _Atomic(struct thread *) suspended;

/* A thread whose wait was interrupted holds none of the C library's locks, which the fork server needs. */
static bool was_waiting(const ucontext_t *context)
{
#ifdef __aarch64__
    return (long)context->uc_mcontext.regs[0] == -EINTR;
#else
    return context->uc_mcontext.gregs[REG_RAX] == -EINTR;
#endif
}

static void suspend(int number, siginfo_t *details, void *context)
{
    (void)number;
    (void)details;
    int saved = errno;
    struct thread thread = {.storage = __builtin_thread_pointer()};
    if (was_waiting(context) && thread_state_save(&thread.state) && prctl(PR_GET_NAME, thread.name) == 0 &&
        getcontext(&thread.handler) == 0 && !thread.is_resumed) {
        thread.next = atomic_exchange(&suspended, &thread);
        /* Otherwise the kernel would tell the C library that the thread has ended. */
        syscall(SYS_set_tid_address, NULL);
        syscall(SYS_exit, 0);
    }
    errno = saved;
}

/* Returns how many there are, or -1. */
static int signal_others(void)
{
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return -1;
    int count = 0;
    for (const struct dirent *entry = NULL; (entry = readdir(threads));) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id > 0 && id != gettid()) {
            tgkill(getpid(), id, SUSPEND_SIGNAL);
            count++;
        }
    }
    closedir(threads);
    return count;
}

bool threads_suspend(struct error *error)
{
    struct sigaction action = {.sa_sigaction = suspend, .sa_flags = SA_SIGINFO};
    struct sigaction before;
    sigfillset(&action.sa_mask);
    if (sigaction(SUSPEND_SIGNAL, &action, &before) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot handle a signal");
    struct timespec tick = clock_timespec(SUSPEND_TICK);
    for (uint64_t deadline = clock_now() + SUSPEND_TIME; signal_others() != 0; nanosleep(&tick, NULL))
        if (clock_now() >= deadline)
            return fail(error, ERROR_UNAVAILABLE, "one of its threads cannot be suspended");
    return sigaction(SUSPEND_SIGNAL, &before, NULL) == 0 ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot reset a signal");
}

static int resume(void *given)
{
    struct thread *thread = given;
    thread_state_adopt(&thread->state);
    prctl(PR_SET_NAME, thread->name);
    thread->is_resumed = true;
    setcontext(&thread->handler);
    abort();
}

bool threads_resume(struct error *error)
{
    for (struct thread *thread = suspended, *next = NULL; thread; thread = next) {
        /* The frame is gone once its thread runs. */
        next = thread->next;
        if (clone(resume, thread->start_stack + START_STACK_SIZE, NEW_THREAD, thread, thread->state.id,
                  thread->storage) < 0)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot start one of Deno's threads");
    }
    return true;
}
