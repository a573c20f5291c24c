#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "confine/confine.h"

#define ACCESS_TRUNCATE (UINT64_C(1) << 14)
#define ACCESS_IOCTL_DEV (UINT64_C(1) << 15)
#define ACCESS_RESOLVE_UNIX (UINT64_C(1) << 16)
#define SCOPE_SIGNAL (UINT64_C(1) << 1)
#define READING (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define WRITING (LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ARRANGING                                                                                                      \
    (LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE |                      \
     LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REFER)
#define MAKING_SPECIAL (LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SOCK)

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

/* Each ABI added rights at the high end: refer (2), truncate (3), TCP (4), device ioctl (5), scopes (6), sockets
 * that have a path (9), UDP (10). */
static struct ruleset everything_in(long abi)
{
    return (struct ruleset){
        .paths = low_bits(13U + (abi >= 2) + (abi >= 3) + (abi >= 5) + (abi >= 9)),
        .network = low_bits(2U * (abi >= 4) + 2U * (abi >= 10)),
        .scopes = abi >= 6 ? low_bits(2) : 0,
    };
}

bool path_rules_open(struct path_rules *rules, bool is_apart, struct error *error)
{
    *rules = (struct path_rules){.ruleset = -1};
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    /* Not built in, not enabled, or hidden by a container's own filter. */
    if (abi < 0 && (errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM))
        return true;

    struct ruleset denied = everything_in(abi);
    if (is_apart)
        denied.network = denied.scopes = 0;
    *rules = (struct path_rules){(int)syscall(SYS_landlock_create_ruleset, &denied, sizeof denied, 0), denied.paths};
    /* RHEL 9.7 says ABI 6, and lacks this one scope. As before ABI 6, seccomp then holds signals alone. */
    if (rules->ruleset < 0 && errno == EINVAL && denied.scopes & SCOPE_SIGNAL) {
        denied.scopes &= ~SCOPE_SIGNAL;
        rules->ruleset = (int)syscall(SYS_landlock_create_ruleset, &denied, sizeof denied, 0);
    }
    return rules->ruleset >= 0 || fail_errno(error, ERROR_UNAVAILABLE, "cannot make a Landlock rule set");
}

bool path_rules_allow(const struct path_rules *rules, int at, const char *path, enum path_access access,
                      struct error *error)
{
    static const uint64_t rights[] = {READING, READING | WRITING | ACCESS_IOCTL_DEV, READING | WRITING | ARRANGING,
                                      READING | WRITING | ARRANGING | MAKING_SPECIAL | ACCESS_RESOLVE_UNIX};
    if (rules->ruleset < 0)
        return true;
    SCOPED_FD int opened = path ? openat(at, path, O_PATH | O_CLOEXEC) : -1;
    if (path && opened < 0 && errno == ENOENT)
        return true;
    struct landlock_path_beneath_attr rule = {rights[access] & rules->handled, path ? opened : at};
    struct stat status;
    if (fstat(rule.parent_fd, &status) == 0 && !S_ISDIR(status.st_mode))
        rule.allowed_access &= LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | WRITING | ACCESS_IOCTL_DEV;
    return syscall(SYS_landlock_add_rule, rules->ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0 ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot use %s", path ? path : "a mount");
}

bool path_rules_apply(int ruleset, struct error *error)
{
    return syscall(SYS_landlock_restrict_self, ruleset, 0) == 0 ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot apply Landlock");
}

bool confine_paths(const char *program, bool *applied, struct error *error)
{
    struct path_rules rules;
    *applied = false;
    if (!path_rules_open(&rules, false, error))
        return false;
    SCOPED_FD int ruleset = rules.ruleset;
    if (ruleset < 0)
        return true;
    SCOPED_FD int file = program ? open(program, O_PATH | O_CLOEXEC) : -1;
    if (program && file < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot use %s", program);
    *applied = (!program || path_rules_allow(&rules, file, NULL, PATH_READ, error)) && path_rules_apply(ruleset, error);
    return *applied;
}
