/* Has the kernel hold up some of a guest's calls, for its init to see. A guest's network namespace has no route out, so
 * for connections this guards nothing. It is written by hand because each sandbox installs it, and libseccomp would
 * take longer than the kernel does. The general filter has refused any other processor's calls. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/syscall.h>

#include "confine/confine.h"

#define CONNECTING 2

static const unsigned watched[] = {
    SYS_connect, SYS_listen,  SYS_renameat, SYS_renameat2, SYS_symlinkat,
#ifdef SYS_rename
    SYS_rename,  SYS_symlink,
#endif
};

int confine_notify(bool watches_names, struct error *error)
{
    size_t count = watches_names ? COUNT_OF(watched) : CONNECTING;
    struct sock_filter steps[COUNT_OF(watched) + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    for (size_t i = 0; i < count; i++)
        steps[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, watched[i], (uint8_t)(count - i), 0);
    steps[count + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    steps[count + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    struct sock_fprog program = {(unsigned short)(count + 3), steps};
    /* From Linux 5.19, a signal cannot have a call made again once the init has taken it. */
    unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    int listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    if (listener < 0 && errno == EINVAL)
        listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    if (listener < 0)
        fail_errno(error, ERROR_UNAVAILABLE, "cannot watch the guest's connections by seccomp");
    return listener;
}
