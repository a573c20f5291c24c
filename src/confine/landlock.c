#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>

#include "confine/confine.h"

/* The kernel's struct as of ABI 6; Debian 12's header has only the first member. */
struct ruleset {
    uint64_t paths;
    uint64_t network;
    uint64_t scopes;
};

static uint64_t low_bits(unsigned count)
{
    return (UINT64_C(1) << count) - 1;
}

/* Each ABI added rights at the high end: refer (2), truncate (3), TCP (4), device ioctl (5), scopes (6). */
static struct ruleset everything_in(long abi)
{
    return (struct ruleset){
        .paths = low_bits(13U + (abi >= 2) + (abi >= 3) + (abi >= 5)),
        .network = abi >= 4 ? low_bits(2) : 0,
        .scopes = abi >= 6 ? low_bits(2) : 0,
    };
}

static bool allow_running(int ruleset, const char *program, struct error *error)
{
    SCOPED_FD int file = open(program, O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE, file};
    if (file < 0 || syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot use %s", program);
    return true;
}

bool confine_paths(const char *program, bool *applied, struct error *error)
{
    *applied = false;
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    /* Not built in, not enabled, or hidden by a container's own filter. */
    if (abi < 0 && (errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM))
        return true;

    struct ruleset denied = everything_in(abi);
    SCOPED_FD int ruleset = (int)syscall(SYS_landlock_create_ruleset, &denied, sizeof denied, 0);
    if (ruleset < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a Landlock rule set");
    if (program && !allow_running(ruleset, program, error))
        return false;
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot apply Landlock");
    *applied = true;
    return true;
}
