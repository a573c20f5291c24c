#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "confine/confine.h"
#include "confine/process.h"

bool confine_tie_to(int lifeline, struct error *error)
{
    if (!process_tie(lifeline, getpid()))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot tie the worker's life to the supervisor's");

    struct pollfd watched = {.fd = lifeline};
    if (poll(&watched, 1, 0) != 0)
        return fail(error, ERROR_UNAVAILABLE, "the supervisor has already gone");
    return true;
}

bool confine_privileges(struct error *error)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || syscall(SYS_capset, &header, none) != 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot drop the worker's privileges");
    return true;
}
