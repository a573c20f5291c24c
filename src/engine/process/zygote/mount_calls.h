/* System calls that glibc wraps only from 2.36. Using its wrappers would keep the packages from older systems. */
#pragma once

#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/scope.h"

static inline int tree_open(int folder, const char *path, unsigned flags)
{
    return (int)syscall(SYS_open_tree, folder, path, flags);
}

/* A tmpfs that is mounted nowhere yet. */
static inline int tree_make(const char *mode, const char *size)
{
    int settings = (int)syscall(SYS_fsopen, "tmpfs", FSOPEN_CLOEXEC);
    bool is_made = settings >= 0 && syscall(SYS_fsconfig, settings, FSCONFIG_SET_STRING, "mode", mode, 0) == 0 &&
                   syscall(SYS_fsconfig, settings, FSCONFIG_SET_STRING, "size", size, 0) == 0 &&
                   syscall(SYS_fsconfig, settings, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    int tree =
        is_made ? (int)syscall(SYS_fsmount, settings, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV) : -1;
    close_fd(&settings);
    return tree;
}

static inline int tree_move(int from, const char *from_path, int to, const char *to_path, unsigned flags)
{
    return (int)syscall(SYS_move_mount, from, from_path, to, to_path, flags);
}

static inline int tree_change(int tree, const char *path, unsigned flags, struct mount_attr *change, size_t size)
{
    return (int)syscall(SYS_mount_setattr, tree, path, flags, change, size);
}
