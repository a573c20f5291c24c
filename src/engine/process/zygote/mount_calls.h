/* System calls that glibc wraps only from 2.36. Using its wrappers would keep the packages from older systems. */
#pragma once

#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline int tree_open(int folder, const char *path, unsigned flags)
{
    return (int)syscall(SYS_open_tree, folder, path, flags);
}

static inline int tree_move(int from, const char *from_path, int to, const char *to_path, unsigned flags)
{
    return (int)syscall(SYS_move_mount, from, from_path, to, to_path, flags);
}

static inline int tree_change(int tree, const char *path, unsigned flags, struct mount_attr *change, size_t size)
{
    return (int)syscall(SYS_mount_setattr, tree, path, flags, change, size);
}
