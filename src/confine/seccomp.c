/* The system calls that each kind of helper may make.
 *
 * Our own programs are killed for any other, since making one means that they have been taken over. None of
 * them may close its lifeline or change a descriptor's flags, so none can cut it. esbuild, SQLite and OpenSSL get
 * ENOSYS, since they probe for what they can do without. */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "confine/confine.h"
#include "confine/page_scan.h"
#include "confine/rule.h"
#include "wire/protocol.h"

enum {
    INTERPRETER = 1 << CONFINE_INTERPRETER,
    MODULE = 1 << CONFINE_MODULE,
    SCANNER = 1 << CONFINE_SCANNER,
    RELAY = 1 << CONFINE_RELAY,
    GATEWAY = 1 << CONFINE_GATEWAY,
    ESBUILD = 1 << CONFINE_ESBUILD,
    QUERY = 1 << CONFINE_QUERY,
    PASSKEY = 1 << CONFINE_PASSKEY,
    WORKER = INTERPRETER | MODULE,
    OURS = WORKER | SCANNER | RELAY | QUERY | PASSKEY,
    ALL = OURS | ESBUILD,
};

/* clang-format off */
static const struct rule rules[] = {
    /* Talking to the supervisor, and to no address. */
    {OURS, SCMP_SYS(recvfrom), {IS(0, HELPER_CHANNEL_FD)}},
    {OURS, SCMP_SYS(sendto), {IS(0, HELPER_CHANNEL_FD), IS(4, 0)}},
    {OURS, SCMP_SYS(ppoll), ANY},
    /* The pipes between the relay and esbuild; a worker's only use is a panic's message, to /dev/null. */
    {RELAY | ESBUILD, SCMP_SYS(read), ANY},
    {RELAY | ESBUILD, SCMP_SYS(write), ANY},
    /* The relay ends esbuild, by the one pidfd that it has. */
    {RELAY, SCMP_SYS(pidfd_send_signal), ANY},
    {RELAY, SCMP_SYS(waitid), ANY},
    {WORKER, SCMP_SYS(write), {IS(0, STDERR_FILENO)}},

    /* Anonymous memory. Only the worker that compiles a module can make any of it executable. */
    {ALL, SCMP_SYS(mmap), {LACKS(2, PROT_EXEC), HAS(3, MAP_ANONYMOUS | MAP_PRIVATE)}},
    {ALL, SCMP_SYS(mprotect), {LACKS(2, PROT_EXEC)}},
    {ALL, SCMP_SYS(munmap), ANY},
    {ALL, SCMP_SYS(madvise), {IS(2, MADV_DONTNEED)}},
    {OURS, SCMP_SYS(mremap), ANY},
    {OURS, SCMP_SYS(brk), ANY},
    {MODULE, SCMP_SYS(mprotect), {IS(2, PROT_READ | PROT_EXEC)}},
    {MODULE, SCMP_SYS(membarrier), ANY}, /* publishing new code, on Arm */
    {MODULE, SCMP_SYS(prlimit64), {IS(0, 0), IS(1, RLIMIT_DATA)}}, /* bounding the compiler's memory */
    /* Adding a filter, to give all that up once it has compiled. */
    {MODULE, SCMP_SYS(seccomp), {IS(0, SECCOMP_SET_MODE_FILTER), IS(1, 0)}},
    {MODULE, SCMP_SYS(prctl), {IS(0, PR_SET_NO_NEW_PRIVS)}},

    /* The fixed clocks; those of other processes have negative numbers. */
    {ALL, SCMP_SYS(clock_gettime), {BELOW(0, 16)}},
    {WORKER, SCMP_SYS(getrusage), {IS(0, RUSAGE_SELF)}}, /* whether any page has been faulted in */
    {ALL, SCMP_SYS(getrandom), ANY},
    {ALL, SCMP_SYS(futex), ANY},
    {ALL, SCMP_SYS(restart_syscall), ANY}, /* going on after being stopped */
    {ALL, SCMP_SYS(exit_group), ANY},
    /* Wasmtime turns a guest's faults into traps in a signal handler. */
    {WORKER | ESBUILD, SCMP_SYS(rt_sigreturn), ANY},
    {WORKER | ESBUILD, SCMP_SYS(rt_sigprocmask), ANY},
    {WORKER | ESBUILD, SCMP_SYS(sigaltstack), ANY},

    /* The gateway uses the sockets that it is sent, with no address, and has memory that it cannot run. */
    {GATEWAY, SCMP_SYS(recvmsg), {IS(0, HELPER_CHANNEL_FD)}},
    {GATEWAY, SCMP_SYS(recvfrom), ANY},
    {GATEWAY, SCMP_SYS(sendto), {IS(4, 0)}},
    {GATEWAY, SCMP_SYS(epoll_ctl), ANY},
    {GATEWAY, SCMP_SYS(epoll_pwait), ANY},
    {GATEWAY, SCMP_SYS(mmap), {LACKS(2, PROT_EXEC), HAS(3, MAP_ANONYMOUS | MAP_PRIVATE)}},
    {GATEWAY, SCMP_SYS(mremap), ANY},
    {GATEWAY, SCMP_SYS(munmap), ANY},
    {GATEWAY, SCMP_SYS(brk), ANY},
    {GATEWAY, SCMP_SYS(getrandom), ANY}, /* malloc() */
    {GATEWAY, SCMP_SYS(restart_syscall), ANY},
    {GATEWAY, SCMP_SYS(exit_group), ANY},

    /* Reading and locking the database, and mapping the index of its write-ahead log. */
    {QUERY, SCMP_SYS(pread64), ANY},
    {QUERY, SCMP_SYS(fcntl), {IS(1, F_SETLK)}},
    {QUERY, SCMP_SYS(fcntl), {IS(1, F_GETLK)}},
    {QUERY, SCMP_SYS(newfstatat), {IS(3, AT_EMPTY_PATH)}},
    {QUERY, SCMP_SYS(fstat), ANY},
    {QUERY, SCMP_SYS(mmap), {LACKS(2, PROT_EXEC), IS(3, MAP_SHARED)}},
    {QUERY, SCMP_SYS(getpid), ANY},

    /* OpenSSL watches for a fork. */
    {PASSKEY, SCMP_SYS(getpid), ANY},

    /* The Go runtime: its start (Landlock allows no other program), threads but no processes, its scheduler. */
    {ESBUILD, SCMP_SYS(execve), ANY},
    {ESBUILD, SCMP_SYS(arch_prctl), ANY},
    {ESBUILD, SCMP_SYS(clone), {HAS(0, CLONE_THREAD)}},
    {ESBUILD, SCMP_SYS(exit), ANY},
    {ESBUILD, SCMP_SYS(rt_sigaction), ANY},
    {ESBUILD, SCMP_SYS(gettid), ANY},
    {ESBUILD, SCMP_SYS(getpid), ANY},
    {ESBUILD, SCMP_SYS(nanosleep), ANY},
    {ESBUILD, SCMP_SYS(sched_yield), ANY},
    {ESBUILD, SCMP_SYS(sched_getaffinity), {IS(0, 0)}},
    {ESBUILD, SCMP_SYS(epoll_create1), ANY},
    {ESBUILD, SCMP_SYS(epoll_ctl), ANY},
    {ESBUILD, SCMP_SYS(epoll_pwait), ANY},
    {ESBUILD, SCMP_SYS(eventfd2), ANY},
    {ESBUILD, SCMP_SYS(fcntl), {IS(1, F_GETFD)}},
    {ESBUILD, SCMP_SYS(fcntl), {IS(1, F_GETFL)}},
};

/* Finding the pages that a run has written. */
static int allow_page_map(scmp_filter_ctx filter, int page_map)
{
    const struct scmp_arg_cmp conditions[] = {IS(0, page_map), IS(1, PAGE_SCAN_REQUEST)};
    int status = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(pread64), 1, conditions);
    return status ? status : seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(ioctl), 2, conditions);
}
/* clang-format on */

/* Any descriptor but the lifeline: one with a bit that that lacks. "Not equal" would not do, since the kernel ignores
 * the high half of the argument. */
static int allow_closing(scmp_filter_ctx filter)
{
    int status = 0;
    for (uint32_t bit = 1; status == 0 && bit; bit <<= 1)
        if (!(bit & HELPER_LIFELINE_FD))
            status =
                seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(close), 1, &(struct scmp_arg_cmp)HAS(0, bit));
    return status;
}

bool confine_system_calls(enum confine_profile profile, int page_map, struct error *error)
{
    scmp_filter_ctx filter =
        seccomp_init(1U << profile & (ESBUILD | QUERY | PASSKEY) ? SCMP_ACT_ERRNO(ENOSYS) : SCMP_ACT_KILL_PROCESS);
    int status = filter ? rules_add(filter, SCMP_ACT_ALLOW, rules, COUNT_OF(rules), 1U << profile) : -ENOSYS;
    /* From glibc 2.43, malloc() may ask for huge pages, and does without them. */
    if (status == 0)
        status = rules_add(filter, SCMP_ACT_ERRNO(EINVAL), &(struct rule){1, SCMP_SYS(madvise), {IS(2, MADV_HUGEPAGE)}},
                           1, 1);
    if (status == 0 && profile == CONFINE_GATEWAY)
        status = allow_closing(filter);
    if (status == 0 && page_map >= 0)
        status = allow_page_map(filter, page_map);
    return rules_load(filter, status, error);
}
