#include "engine/process/zygote/identity.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/file.h"
#include "engine/process/zygote/mount_calls.h"

pid_t fork_into(int namespaces)
{
    return (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
}

static bool write_maps(pid_t process, const char *users, const char *groups)
{
    char path[32] = "/proc/self";
    if (process)
        snprintf(path, sizeof path, "/proc/%d", process);
    SCOPED_FD int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return folder >= 0 && (process || file_set(folder, "setgroups", "deny")) && file_set(folder, "uid_map", users) &&
           file_set(folder, "gid_map", groups);
}

static bool map_one(pid_t process, uid_t inner_user, gid_t inner_group, uid_t user, gid_t group)
{
    char users[32];
    char groups[32];
    snprintf(users, sizeof users, "%u %u 1", inner_user, user);
    snprintf(groups, sizeof groups, "%u %u 1", inner_group, group);
    return write_maps(process, users, groups);
}

bool identity_map_self(uid_t inner_user, gid_t inner_group, uid_t user, gid_t group)
{
    return map_one(0, inner_user, inner_group, user, group);
}

bool identity_map_all(pid_t process)
{
    SCOPED_BUFFER struct buffer users = {0};
    SCOPED_BUFFER struct buffer groups = {0};
    return nobody_list_ids("/proc/self/uid_map", &users) && nobody_list_ids("/proc/self/gid_map", &groups) &&
           write_maps(process, users.data, groups.data);
}

/* A mapping is given as a user namespace, and that needs a process to be made with. */
static int open_mapping(uid_t user, gid_t group)
{
    pid_t child = fork_into(CLONE_NEWUSER);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sleep(10);
        _exit(0);
    }
    if (child < 0)
        return -1;
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/ns/user", child);
    int mapping = map_one(child, user, group, NOBODY, NOBODY) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return mapping;
}

int identity_lend_tree(int folder)
{
    struct stat status;
    SCOPED_FD int tree = tree_open(folder, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    SCOPED_FD int mapping = tree >= 0 && fstat(folder, &status) == 0 ? open_mapping(status.st_uid, status.st_gid) : -1;
    struct mount_attr lent = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)mapping};
    if (mapping < 0 || tree_change(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &lent, sizeof lent) != 0)
        return -1;
    return take_fd(&tree);
}
