/* The system calls of the egress helper. Any other gets ENOSYS, since the resolver and OpenSSL probe for what they can
 * do without. It can make no Unix socket, listen on no port, run nothing, and map no code. */
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "confine/confine.h"
#include "confine/rule.h"

#define SOCKET_TYPE 0xf
/* A descriptor with one of these bits is neither the channel nor the lifeline. */
#define LOWEST_CLOSABLE_BIT 3
#define DESCRIPTOR_BITS 24
#define ALLOW(name, ...) {1, SCMP_SYS(name), __VA_ARGS__}
#define ALLOW_SOCKET(family, type, protocol)                                                                           \
    ALLOW(socket, {IS(0, family), MASKED_IS(1, SOCKET_TYPE, type), IS(2, protocol)})

/* clang-format off */
static const struct rule rules[] = {
    ALLOW_SOCKET(AF_INET, SOCK_STREAM, 0), ALLOW_SOCKET(AF_INET6, SOCK_STREAM, 0),
    ALLOW_SOCKET(AF_INET, SOCK_DGRAM, 0), ALLOW_SOCKET(AF_INET6, SOCK_DGRAM, 0),
    ALLOW(connect, ANY), ALLOW(shutdown, ANY), ALLOW(getsockname, ANY), ALLOW(getsockopt, ANY), ALLOW(setsockopt, ANY),
    ALLOW(sendto, ANY), ALLOW(sendmsg, ANY), ALLOW(sendmmsg, ANY), ALLOW(writev, ANY),
    ALLOW(recvfrom, ANY), ALLOW(recvmsg, ANY), ALLOW(ioctl, {IS(1, FIONREAD)}), ALLOW(poll, ANY), ALLOW(ppoll, ANY),

    /* The resolver's settings. */
    ALLOW(openat, {LACKS(2, O_ACCMODE | O_CREAT | O_TRUNC)}), ALLOW(read, ANY), ALLOW(pread64, ANY), ALLOW(lseek, ANY),
    ALLOW(fstat, ANY), ALLOW(newfstatat, ANY), ALLOW(uname, ANY),

    ALLOW(mmap, {LACKS(2, PROT_EXEC)}), ALLOW(mprotect, {LACKS(2, PROT_EXEC)}), ALLOW(munmap, ANY), ALLOW(mremap, ANY),
    ALLOW(brk, ANY), ALLOW(madvise, {IS(2, MADV_DONTNEED)}),

    ALLOW(clone, {HAS(0, CLONE_THREAD)}), ALLOW(set_robust_list, ANY), ALLOW(rseq, ANY), ALLOW(futex, ANY),
    ALLOW(rt_sigaction, ANY), ALLOW(rt_sigprocmask, ANY), ALLOW(rt_sigreturn, ANY), ALLOW(restart_syscall, ANY),
    ALLOW(exit, ANY), ALLOW(exit_group, ANY),

    ALLOW(clock_gettime, {BELOW(0, 16)}), ALLOW(getrandom, ANY), ALLOW(getpid, ANY),
};
/* clang-format on */

bool confine_egress_calls(struct error *error)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int status = filter ? rules_add(filter, SCMP_ACT_ALLOW, rules, COUNT_OF(rules), 1) : -ENOSYS;
    for (unsigned bit = LOWEST_CLOSABLE_BIT; status == 0 && bit < DESCRIPTOR_BITS; bit++)
        status = rules_add(filter, SCMP_ACT_ALLOW, &(struct rule)ALLOW(close, {HAS(0, 1U << bit)}), 1, 1);
    return rules_load(filter, status, error);
}
