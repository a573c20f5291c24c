#include "engine/process/zygote/init/naming.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/links.h"
#include "base/overlay_move.h"
#include "base/tree.h"
#include "engine/process/zygote/init/init.h"
#include "engine/process/zygote/init/paths.h"

/* Where a folder is. With neither a mount nor `is_own`, the guest may not write there. */
struct site {
    const struct order *order;
    bool is_own;
    const struct ordered_mount *mount; /* a writable one of the host's */
    size_t depth;
};

static bool is_top_of_mount(void *context, const struct stat *status)
{
    struct site *site = context;
    struct stat top;
    for (const struct ordered_mount *each = site->order->mounts; each < site->order->mounts + site->order->mount_count;
         each++)
        if (ordered_mount_is_direct(each) && fstat(each->tree, &top) == 0 && is_same_inode(&top, status))
            return (site->mount = each);
    return false;
}

/* Not by its path, since the guest can rename the folders on the way to a mount. */
static struct site site_of(const struct space *space, int folder)
{
    struct site site = {space->order, space_owns(space, folder)};
    if (!site.is_own)
        (void)folder_find_depth(folder, is_top_of_mount, &site, &site.depth);
    return site;
}

static int refusal_in(int folder)
{
    struct statvfs system;
    return fstatvfs(folder, &system) == 0 && system.f_flag & ST_RDONLY ? EROFS : EACCES;
}

/* `system` holds the list. */
static struct link_bounds bounds_of(const struct space *space, const struct ordered_mount *mount, struct buffer *system)
{
    for (char **folder = space->zygote->folders; *folder; folder++)
        buffer_append(system, (struct slice){*folder, strlen(*folder) + 1});
    return (struct link_bounds){slice_equals(mount->host, mount->guest) ? mount->host : (struct slice){0},
                                buffer_slice(system)};
}

int naming_make_link(const struct init *init, int folder, const char *name, struct slice target)
{
    SCOPED_BUFFER struct buffer system = {0};
    SCOPED_BUFFER struct buffer text = {0};
    struct site site = site_of(&init->space, folder);
    if (!site.is_own && !site.mount)
        return refusal_in(folder);
    if (site.mount) {
        struct link_bounds bounds = bounds_of(&init->space, site.mount, &system);
        if (init->is_blind_to_names || !link_is_within(target, site.depth, &bounds))
            return EPERM;
    }
    buffer_append(&text, target);
    return symlinkat(buffer_text(&text), folder, name) == 0 ? 0 : errno;
}

/* A name may end in slashes, with which a link would be followed. */
static bool allows_move(const struct space *space, int at, const char *name, const struct site *from,
                        const struct site *to)
{
    SCOPED_BUFFER struct buffer system = {0};
    SCOPED_BUFFER struct buffer bare = {0};
    struct link_bounds bounds = bounds_of(space, to->mount, &system);
    buffer_append(&bare, (struct slice){name, strcspn(name, "/")});
    return !bare.failed && links_allow_move(at, buffer_text(&bare), from->depth, to->depth, &bounds);
}

int naming_rename(struct init *init, int from, const char *name, int to, const char *new_name, unsigned flags)
{
    const struct space *space = &init->space;
    struct site source = site_of(space, from);
    struct site target = site_of(space, to);
    bool is_one_mount = space_mount_id(from) == space_mount_id(to);
    if (!is_one_mount)
        return EXDEV;
    if (!(source.is_own || source.mount) || !(target.is_own || target.mount))
        return refusal_in(from);
    if (flags & RENAME_WHITEOUT ||
        (target.mount && (!source.mount || !allows_move(space, from, name, &source, &target) ||
                          (flags & RENAME_EXCHANGE && !allows_move(space, to, new_name, &target, &source)))))
        return EPERM;
    if (renameat2(from, name, to, new_name, flags) == 0)
        return 0;
    if (errno != EXDEV || !target.is_own)
        return errno;
    uint64_t room = limits_disk_room(init);
    return overlay_move(from, name, to, new_name, flags, &room) ? 0 : errno;
}

static ssize_t read_memory(pid_t thread, uint64_t address, char *room, size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return process_vm_readv(thread, &(struct iovec){room, size}, 1, &(struct iovec){(void *)address, size}, 1, 0);
}

/* Then Landlock refuses every link in a host's folder, so a rename there can do no harm. */
void naming_try(struct init *init)
{
    init->is_blind_to_names = read_memory(init->meter.guest, 0, &(char){0}, 1) < 0 && errno != EFAULT;
}

/* A read stops at the end of what is mapped. */
static bool read_text(const struct seccomp_notif *call, uint64_t address, char text[MAX_PATH_LENGTH])
{
    ssize_t count = read_memory((pid_t)call->pid, address, text, MAX_PATH_LENGTH);
    errno = count == MAX_PATH_LENGTH ? ENAMETOOLONG : count >= 0 ? EFAULT : errno;
    return count > 0 && memchr(text, '\0', (size_t)count);
}

/* Returns the folder that holds the path's last name, and points `*name` at that. Links in /proc would be the init's.
 */
static int open_parent(const struct init *init, const struct seccomp_notif *call, int at, char *path, const char **name)
{
    char start[48];
    size_t length = strlen(path);
    while (length && path[length - 1] == '/')
        length--;
    char *slash = memrchr(path, '/', length);
    *name = slash ? slash + 1 : path;
    if (at == AT_FDCWD || path[0] == '/')
        snprintf(start, sizeof start, "%u/cwd", call->pid);
    else
        snprintf(start, sizeof start, "%u/fd/%d", call->pid, at);
    SCOPED_FD int from = openat(init->space.proc, start, O_PATH | O_CLOEXEC);
    if (from < 0 || !length) {
        errno = from < 0 ? EBADF : *path ? EBUSY : ENOENT;
        return -1;
    }
    const char *above = !slash ? "." : slash == path ? "/" : path;
    if (slash)
        *slash = '\0';
    struct open_how how = {O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS};
    return (int)syscall(SYS_openat2, from, above, &how, sizeof how);
}

/* Any of the five calls, as renameat2() or symlinkat(). A link's target is its `old`. */
struct naming {
    bool is_link;
    int old_at;
    uint64_t old;
    int new_at;
    uint64_t new;
    unsigned flags;
};

static struct naming naming_of(const struct seccomp_data *call)
{
    const __u64 *words = call->args;
    switch (call->nr) {
#ifdef SYS_rename
    case SYS_rename:
    case SYS_symlink:
        return (struct naming){call->nr == SYS_symlink, AT_FDCWD, words[0], AT_FDCWD, words[1]};
#endif
    case SYS_symlinkat:
        return (struct naming){true, AT_FDCWD, words[0], (int)words[1], words[2]};
    default:
        return (struct naming){false,         (int)words[0], words[1],
                               (int)words[2], words[3],      call->nr == SYS_renameat2 ? (unsigned)words[4] : 0};
    }
}

/* The guest can change its memory at any time. So with a host's folder in reach, nothing is left to the kernel. */
int naming_serve(struct init *init, int listener, const struct seccomp_notif *call)
{
    char old[MAX_PATH_LENGTH];
    char new[MAX_PATH_LENGTH];
    const char *old_name = NULL;
    const char *new_name = NULL;
    struct stat moved;
    struct naming naming = naming_of(&call->data);
    bool must_act = false;
    for (size_t i = 0; i < init->space.order->mount_count; i++)
        must_act |= ordered_mount_is_direct(&init->space.order->mounts[i]);
    if (init->is_blind_to_names || (naming.is_link && !must_act))
        return LEFT_TO_KERNEL;
    bool is_read = read_text(call, naming.old, old) && read_text(call, naming.new, new);
    SCOPED_FD int from = is_read && !naming.is_link ? open_parent(init, call, naming.old_at, old, &old_name) : -1;
    SCOPED_FD int to =
        from >= 0 || (is_read && naming.is_link) ? open_parent(init, call, naming.new_at, new, &new_name) : -1;
    if (!must_act && (to < 0 || fstatat(from, old_name, &moved, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISDIR(moved.st_mode)))
        return LEFT_TO_KERNEL;
    if (to < 0 || ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) != 0 || !path_heed_modes(true))
        return errno;
    int status = naming.is_link ? naming_make_link(init, to, new_name, slice_of(old))
                                : naming_rename(init, from, old_name, to, new_name, naming.flags);
    init->is_over |= !path_heed_modes(false);
    return status;
}
