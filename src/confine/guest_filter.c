/* The system calls of a native guest.
 *
 * The general filter lists what is allowed. Any other call gets ENOSYS, as on an older kernel: so there is no mount,
 * unshare, ptrace, bpf, perf, io_uring, userfaultfd, keyring or System V memory. The other filters take from that. */
#include <asm/termbits.h>
#include <fcntl.h>
#include <linux/ioprio.h>
#include <linux/kvm.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "confine/confine.h"
#include "confine/rule.h"

#define NEW_NAMESPACES                                                                                                 \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

#define SOLITARY (FILTER_ALONE | FILTER_MONITOR)

#define IS_NOT(argument, value) {(argument), SCMP_CMP_NE, (value), 0}
#define SOCKET_TYPE 0xf
#define TYPE_IS(type) MASKED_IS(1, SOCKET_TYPE, type)

#define SETTING_ATTRIBUTES "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"

/* Whatever their arguments. A name that this processor lacks is skipped. */
static const char allowed[] =
    /* Files. openat2 and clone3 are left out, since a filter cannot read their flags. */
    "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2 fadvise64 "
    "fallocate fchdir fchmod fchmodat fchown fchownat fcntl fdatasync fgetxattr flistxattr flock fstat fstatfs fsync "
    "ftruncate futimesat getcwd getdents getdents64 getxattr lchown lgetxattr link linkat listxattr llistxattr lseek "
    "lstat mkdir mkdirat mknod mknodat newfstatat open openat pread64 preadv preadv2 pwrite64 pwritev pwritev2 read "
    "readahead readlink readlinkat readv rename renameat renameat2 rmdir stat statfs statx symlink "
    "symlinkat truncate umask unlink unlinkat utime utimensat utimes write writev "
    /* These are refused below, with the error that a program which copies files expects. */
    SETTING_ATTRIBUTES " splice "
    /* Waiting, and time. */
    "alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 "
    "epoll_wait eventfd eventfd2 futex getitimer gettimeofday inotify_add_watch inotify_init inotify_init1 "
    "inotify_rm_watch nanosleep pause pipe pipe2 poll ppoll pselect6 select setitimer time timer_create timer_delete "
    "timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times "
    /* Memory. */
    "brk madvise membarrier memfd_create mlock mmap mprotect mremap msync munlock munmap "
    /* Processes and signals. chroot and setns need a capability, which only a template has, on its way in. */
    "chroot "
    "arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu getegid geteuid getgid "
    "getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid "
    "gettid getuid kill landlock_add_rule landlock_create_ruleset landlock_restrict_self pidfd_open pidfd_send_signal "
    "prctl restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait "
    "sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getparam sched_getscheduler "
    "sched_setaffinity sched_yield seccomp set_robust_list set_tid_address setgid setns setpgid setpriority setregid "
    "setresgid setresuid setreuid setrlimit setsid setuid sigaltstack signalfd signalfd4 sysinfo tgkill tkill uname "
    "vfork wait4 waitid "
    /* Sockets, once made. */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg "
    "sendto setsockopt shutdown";

static const struct rule allowed_so[] = {
    {FILTER_GENERAL, SCMP_SYS(clone), {LACKS(0, NEW_NAMESPACES)}},
    /* Its own limits only: the init is of the same user. */
    {FILTER_GENERAL, SCMP_SYS(prlimit64), {IS(0, 0)}},
    /* With an offset the source is a file, which cannot keep it waiting as a socket can: see splice. */
    {FILTER_GENERAL, SCMP_SYS(sendfile), {IS_NOT(2, 0)}},
    /* Of one process: psutil reads it with all the rest. */
    {FILTER_GENERAL, SCMP_SYS(ioprio_get), {IS(0, IOPRIO_WHO_PROCESS)}},
    {FILTER_GENERAL, SCMP_SYS(socketpair), {IS(0, AF_UNIX)}},
    {FILTER_GENERAL, SCMP_SYS(socket), {IS(0, AF_UNIX)}},
    /* TCP and UDP. With no protocol named, another type would choose SCTP, DCCP or a packet socket. */
    {FILTER_GENERAL, SCMP_SYS(socket), {IS(0, AF_INET), TYPE_IS(SOCK_STREAM), IS(2, 0)}},
    {FILTER_GENERAL, SCMP_SYS(socket), {IS(0, AF_INET), TYPE_IS(SOCK_STREAM), IS(2, IPPROTO_TCP)}},
    {FILTER_GENERAL, SCMP_SYS(socket), {IS(0, AF_INET), TYPE_IS(SOCK_DGRAM), IS(2, 0)}},
    {FILTER_GENERAL, SCMP_SYS(socket), {IS(0, AF_INET), TYPE_IS(SOCK_DGRAM), IS(2, IPPROTO_UDP)}},
    {FILTER_GENERAL, SCMP_SYS(socket), {IS(0, AF_INET6), TYPE_IS(SOCK_STREAM), IS(2, 0)}},
    {FILTER_GENERAL, SCMP_SYS(socket), {IS(0, AF_INET6), TYPE_IS(SOCK_STREAM), IS(2, IPPROTO_TCP)}},
    {FILTER_GENERAL, SCMP_SYS(socket), {IS(0, AF_INET6), TYPE_IS(SOCK_DGRAM), IS(2, 0)}},
    {FILTER_GENERAL, SCMP_SYS(socket), {IS(0, AF_INET6), TYPE_IS(SOCK_DGRAM), IS(2, IPPROTO_UDP)}},
    /* Asking whether it has a terminal, and a descriptor's own flags: none that a file system defines. */
    {FILTER_GENERAL, SCMP_SYS(ioctl), {INT_IS(1, TCGETS)}},
    {FILTER_GENERAL, SCMP_SYS(ioctl), {INT_IS(1, TCGETS2)}},
    {FILTER_GENERAL, SCMP_SYS(ioctl), {INT_IS(1, TIOCGWINSZ)}},
    {FILTER_GENERAL, SCMP_SYS(ioctl), {INT_IS(1, TIOCGPGRP)}},
    {FILTER_GENERAL, SCMP_SYS(ioctl), {INT_IS(1, FIONREAD)}},
    {FILTER_GENERAL, SCMP_SYS(ioctl), {INT_IS(1, FIONBIO)}},
    {FILTER_GENERAL, SCMP_SYS(ioctl), {INT_IS(1, FIOCLEX)}},
    {FILTER_GENERAL, SCMP_SYS(ioctl), {INT_IS(1, FIONCLEX)}},
    {FILTER_KVM, SCMP_SYS(ioctl), {MASKED_IS(1, _IOC_TYPEMASK << _IOC_TYPESHIFT, KVMIO << _IOC_TYPESHIFT)}},
};

/* On the sandbox's own terminals, so only where it has namespaces. Never TIOCSTI or TIOCLINUX, which forge input,
 * TIOCCONS, which takes the console, or TIOCSETD, which loads a line discipline. */
/* clang-format off */
static const unsigned terminal_requests[] = {
    TCSETS, TCSETSW, TCSETSF, TCSETS2, TCSETSW2, TCSETSF2, TIOCSWINSZ, /* settings */
    TCSBRK, TCSBRKP, TCXONC, TCFLSH, TIOCOUTQ,                                  /* queues */
    TIOCSCTTY, TIOCNOTTY, TIOCSPGRP, TIOCGSID,                                  /* job control */
    TIOCGPTN, TIOCSPTLCK, TIOCGPTPEER, TIOCPKT,                                 /* making a pty */
};
/* clang-format on */

static const struct {
    unsigned filters;
    int refusal;
    const char *names;
} refused[] = {
    {FILTER_GENERAL, EOPNOTSUPP, SETTING_ATTRIBUTES},
    /* It locks its pipe while it waits for a socket, and the init would then wait to read or write that pipe. */
    {FILTER_GENERAL, EINVAL, "splice"},
    {FILTER_SHARED, EOPNOTSUPP, "getxattr lgetxattr listxattr llistxattr"},
    {FILTER_UNCOUNTED | FILTER_SHARED, ENOSYS, "memfd_create"},
    /* It would take the host's disk faster than that can be watched. */
    {FILTER_MOUNTS | FILTER_SHARED, EOPNOTSUPP, "fallocate"},
    /* A rule would hold a removed file, and its space on the host, out of sight. */
    {FILTER_MOUNTS | FILTER_SHARED, ENOSYS, "landlock_add_rule landlock_create_ruleset"},
    /* Landlock does not cover these, or not on every kernel. */
    {FILTER_SHARED, EPERM,
     "chmod chown chroot fchmod fchmodat fchown fchownat futimesat lchown truncate utime utimensat utimes "
     "inotify_add_watch setns setpriority sched_setaffinity pidfd_open "
     "pidfd_send_signal tkill socket bind connect"},
    {FILTER_ALONE, EPERM, "execve execveat"},
    {SOLITARY, EPERM, "fork vfork setsid setpgid"},
};

#define SETS_IDS(call, argument)                                                                                       \
    {FILTER_MOUNTS, SCMP_SYS(call), {HAS(argument, S_ISUID)}},                                                         \
    {                                                                                                                  \
        FILTER_MOUNTS, SCMP_SYS(call),                                                                                 \
        {                                                                                                              \
            HAS(argument, S_ISGID)                                                                                     \
        }                                                                                                              \
    }

static const struct rule refused_so[] = {
    /* Whoever closed such a socket last would wait, and a guest can pass one to its init. */
    {FILTER_GENERAL, SCMP_SYS(setsockopt), {INT_IS(1, SOL_SOCKET), INT_IS(2, SO_LINGER)}},
    /* This limit tells the init which command a process belongs to. */
    {FILTER_GENERAL, SCMP_SYS(setrlimit), {INT_IS(0, RLIMIT_LOCKS)}},
    {FILTER_GENERAL, SCMP_SYS(prlimit64), {INT_IS(1, RLIMIT_LOCKS), IS_NOT(2, 0)}},
    /* Its pages stay when they are unmapped, where /proc does not show them. */
    {FILTER_UNCOUNTED, SCMP_SYS(mmap), {HAS(3, MAP_SHARED | MAP_ANONYMOUS)}},

    /* A socket in a mount would answer, even in a read-only one. A datagram pair can be sent to a path too. */
    {FILTER_MOUNTS, SCMP_SYS(socket), {INT_IS(0, AF_UNIX)}},
    {FILTER_MOUNTS | FILTER_SHARED, SCMP_SYS(socketpair), {TYPE_IS(SOCK_DGRAM)}},
    {FILTER_MOUNTS | FILTER_SHARED, SCMP_SYS(socketpair), {TYPE_IS(SOCK_RAW)}},
    /* A program left in a mount must not run as its owner. */
    SETS_IDS(chmod, 1),
    SETS_IDS(fchmod, 1),
    SETS_IDS(fchmodat, 2),
    SETS_IDS(creat, 1),
    SETS_IDS(open, 2),
    SETS_IDS(openat, 3),
    SETS_IDS(mknod, 1),
    SETS_IDS(mknodat, 2),
    /* A lease would stall the host's own use of a file. */
    {FILTER_MOUNTS | FILTER_SHARED, SCMP_SYS(fcntl), {INT_IS(1, F_SETLEASE)}},

    /* Signals by way of a descriptor, and truncation by an open that Landlock takes for reading. */
    {FILTER_SHARED, SCMP_SYS(fcntl), {INT_IS(1, F_SETOWN)}},
    {FILTER_SHARED, SCMP_SYS(fcntl), {INT_IS(1, F_SETOWN_EX)}},
    {FILTER_SHARED, SCMP_SYS(open), {MASKED_IS(1, O_TRUNC | O_ACCMODE, O_TRUNC)}},
    {FILTER_SHARED, SCMP_SYS(open), {HAS(1, O_ACCMODE)}},
    {FILTER_SHARED, SCMP_SYS(openat), {MASKED_IS(2, O_TRUNC | O_ACCMODE, O_TRUNC)}},
    {FILTER_SHARED, SCMP_SYS(openat), {HAS(2, O_ACCMODE)}},

    {SOLITARY, SCMP_SYS(clone), {LACKS(0, CLONE_THREAD)}},
    {SOLITARY, SCMP_SYS(prctl), {INT_IS(0, PR_SET_PDEATHSIG)}},
};

static int add_named(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    int status = 0;
    for (struct slice rest = slice_of(names); status == 0 && rest.length;) {
        char name[32] = "";
        struct slice word = slice_split(&rest, ' ');
        memcpy(name, word.data, smaller(word.length, sizeof name - 1));
        int call = seccomp_syscall_resolve_name(name);
        if (call >= 0 || call == __NR_SCMP_ERROR)
            status = seccomp_rule_add(filter, action, call, 0);
    }
    return status;
}

static int add_refusals(scmp_filter_ctx filter, unsigned filters)
{
    int status = rules_add(filter, SCMP_ACT_ERRNO(EPERM), refused_so, COUNT_OF(refused_so), filters);
    for (size_t i = 0; status == 0 && i < COUNT_OF(refused); i++)
        if (refused[i].filters & filters)
            status = add_named(filter, SCMP_ACT_ERRNO((unsigned)refused[i].refusal), refused[i].names);
    const struct scmp_arg_cmp other = {0, SCMP_CMP_NE, (scmp_datum_t)getpid()};
    const struct rule signals[] = {{SOLITARY, SCMP_SYS(kill), {other}}, {SOLITARY, SCMP_SYS(tgkill), {other}}};
    return status ? status : rules_add(filter, SCMP_ACT_ERRNO(EPERM), signals, COUNT_OF(signals), filters);
}

static int add_terminal_requests(scmp_filter_ctx filter)
{
    int status = 0;
    for (size_t i = 0; status == 0 && i < COUNT_OF(terminal_requests); i++) {
        const struct rule rule = {FILTER_GENERAL, SCMP_SYS(ioctl), {INT_IS(1, terminal_requests[i])}};
        status = rules_add(filter, SCMP_ACT_ALLOW, &rule, 1, FILTER_GENERAL);
    }
    return status;
}

bool confine_guest_calls(unsigned filters, struct error *error)
{
    /* The refusals go first, while the calls that install a filter are sure to be allowed. */
    if (filters) {
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
        if (!rules_load(filter, filter ? add_refusals(filter, filters) : -ENOSYS, error))
            return false;
    }
    if (!(filters & FILTER_GENERAL))
        return true;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int status = filter ? add_named(filter, SCMP_ACT_ALLOW, allowed) : -ENOSYS;
    status = status ? status : rules_add(filter, SCMP_ACT_ALLOW, allowed_so, COUNT_OF(allowed_so), filters);
    status = status || filters & FILTER_SHARED ? status : add_terminal_requests(filter);
    return rules_load(filter, status, error);
}
