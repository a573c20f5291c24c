/* Two more forks would do: the first gets into the namespace, and its exit hands the second to the init. But each
 * would copy the page tables of a large interpreter, which is most of what a sandbox costs. So both new processes share
 * this one's memory, and the last takes over its stack once this one has exited. */
#include "engine/process/zygote/reparent.h"

#include <dlfcn.h>
#include <linux/futex.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/rseq.h>
#include <sys/syscall.h>

#define SHARING (CLONE_VM | CLONE_FS | CLONE_FILES | SIGCHLD)
#define STACK_SIZE (16 * KILOBYTE)
#define LEAST_RSEQ_SIZE 32

static struct {
    _Alignas(16) char stacks[2][STACK_SIZE];
    jmp_buf resume;
    int *thread_id; /* the C library's copy, which the kernel clears when its thread exits */
    void *robust_list;
    size_t robust_size;
    const unsigned *rseq_size;
    const ptrdiff_t *rseq_offset;
} heritage;

/* By name, since glibc has them only from 2.35, and before that registers nothing. */
__attribute__((constructor)) static void find_rseq(void)
{
    heritage.rseq_size = dlsym(RTLD_DEFAULT, "__rseq_size");
    heritage.rseq_offset = dlsym(RTLD_DEFAULT, "__rseq_offset");
}

/* The kernel's part of a thread's set-up is not inherited. */
static int take_over(void *unused)
{
    (void)unused;
    for (int id = 0; (id = __atomic_load_n(heritage.thread_id, __ATOMIC_ACQUIRE)) != 0;)
        syscall(SYS_futex, heritage.thread_id, FUTEX_WAIT, id, NULL);
    *heritage.thread_id = (int)syscall(SYS_set_tid_address, heritage.thread_id);
    syscall(SYS_set_robust_list, heritage.robust_list, heritage.robust_size);
    if (heritage.rseq_size && *heritage.rseq_size)
        syscall(SYS_rseq, (char *)__builtin_thread_pointer() + *heritage.rseq_offset,
                larger(*heritage.rseq_size, LEAST_RSEQ_SIZE), 0, RSEQ_SIG);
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
    if (prctl(PR_GET_TID_ADDRESS, &heritage.thread_id) != 0 || !heritage.thread_id || *heritage.thread_id != gettid() ||
        syscall(SYS_get_robust_list, 0, &heritage.robust_list, &heritage.robust_size) != 0)
        return fork_twice();
    if (_setjmp(heritage.resume))
        return true;
    if (clone(pass_on, heritage.stacks[0] + STACK_SIZE, SHARING, NULL) < 0)
        return false;
    _exit(0);
}
