/* Two more forks would do: the first gets into the namespace, and its exit hands the second to the init. But each
 * would copy the page tables of a large interpreter, which is most of what a sandbox costs. So both new processes share
 * this one's memory, and the last takes over its stack once this one has exited. */
#include "engine/process/zygote/reparent.h"

#include <linux/futex.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>

#include "engine/process/zygote/thread_state.h"

#define SHARING (CLONE_VM | CLONE_FS | CLONE_FILES | SIGCHLD)
#define STACK_SIZE (16 * KILOBYTE)

static struct {
    _Alignas(16) char stacks[2][STACK_SIZE];
    jmp_buf resume;
    struct thread_state thread;
} heritage;

static int take_over(void *unused)
{
    (void)unused;
    for (int id = 0; (id = __atomic_load_n(heritage.thread.id, __ATOMIC_ACQUIRE)) != 0;)
        syscall(SYS_futex, heritage.thread.id, FUTEX_WAIT, id, NULL);
    thread_state_adopt(&heritage.thread);
    _longjmp(heritage.resume, 1);
}

static int pass_on(void *unused)
{
    return clone(take_over, heritage.stacks[1] + STACK_SIZE, SHARING, unused) < 0;
}

static bool fork_twice(void)
{
    for (int i = 0; i < 2; i++) {
        pid_t child = fork();
        if (child < 0)
            return false;
        if (child > 0)
            _exit(0);
    }
    return true;
}

bool reparent(void)
{
    if (!thread_state_save(&heritage.thread))
        return fork_twice();
    if (_setjmp(heritage.resume))
        return true;
    if (clone(pass_on, heritage.stacks[0] + STACK_SIZE, SHARING, NULL) < 0)
        return false;
    _exit(0);
}
