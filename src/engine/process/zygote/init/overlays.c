#include "engine/process/zygote/init/overlays.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/listing.h"
#include "engine/process/zygote/mount_calls.h"
#include "engine/process/zygote/root.h"
#include "model/request/mounts.h"

/* They are put together here, and then moved. */
#define STAGE "/dev/shm"
/* An overlay with nothing to write to needs two layers. */
#define EMPTY STAGE "/empty"

struct layout {
    struct overlays *overlays;
    struct buffer points; /* the paths of the mounts beneath the stage, each with a NUL */
    struct buffer from;
    struct buffer to;
};

static bool list_points(struct buffer *points)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    for (struct mntent *entry = NULL; (entry = getmntent(table));)
        if (slice_starts(slice_of(entry->mnt_dir), STAGE "/"))
            buffer_append(points, (struct slice){entry->mnt_dir, strlen(entry->mnt_dir) + 1});
    endmntent(table);
    return !points->failed;
}

static bool holds_mounts(const struct layout *layout)
{
    for (struct slice rest = buffer_slice(&layout->points); rest.length;) {
        struct slice point = slice_split(&rest, '\0');
        if (point.length > layout->from.length && path_is_within(point, buffer_slice(&layout->from)))
            return true;
    }
    return false;
}

/* Reconfiguring a file system drops each of its cached names that is not in use. */
static bool refresh(int context)
{
    return syscall(SYS_fsconfig, context, FSCONFIG_SET_FLAG, "ro", NULL, 0) == 0 &&
           syscall(SYS_fsconfig, context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) == 0;
}

static bool mount_overlay(struct layout *layout, int folder)
{
    char options[96];
    struct statvfs system;
    /* With xino, its files and its folders are on one device, which du and find ask. */
    snprintf(options, sizeof options, "xino=on,lowerdir=/proc/self/fd/%d:" EMPTY, folder);
    if (fstatvfs(folder, &system) != 0 ||
        mount("overlay", layout->to.data, "overlay",
              MS_RDONLY | MS_NOSUID | MS_NODEV | (system.f_flag & ST_NOEXEC ? MS_NOEXEC : 0), options) != 0)
        return false;
    SCOPED_FD int context = (int)syscall(SYS_fspick, AT_FDCWD, layout->to.data, FSPICK_CLOEXEC);
    if (context < 0 || !refresh(context))
        return false;
    buffer_append(&layout->overlays->contexts, (struct slice){(char *)&(int){take_fd(&context)}, sizeof context});
    return !layout->overlays->contexts.failed;
}

static bool show_entry(struct layout *layout);

/* No overlay reaches across a mount, so the folders on the way to one are made anew, an entry at a time. */
static bool show_entries(struct layout *layout, int folder)
{
    SCOPED_LISTING DIR *entries = listing_open(folder, ".");
    size_t from = layout->from.length;
    size_t to = layout->to.length;
    bool done = entries || errno == EACCES;
    for (const char *name = NULL; done && (name = listing_next(entries));) {
        buffer_format(&layout->from, "/%s", name);
        buffer_format(&layout->to, "/%s", name);
        done = !layout->from.failed && !layout->to.failed && show_entry(layout);
        buffer_truncate(&layout->from, from);
        buffer_truncate(&layout->to, to);
    }
    return done;
}

/* By its descriptor, since the host may put something else at its path. Pipes, sockets and devices are left out. */
static bool show_entry(struct layout *layout)
{
    struct stat status;
    char target[PATH_MAX] = "";
    SCOPED_FD int entry = open(layout->from.data, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (entry < 0 || fstat(entry, &status) != 0)
        return errno == ENOENT || errno == EACCES;
    if (S_ISDIR(status.st_mode))
        return mkdir(layout->to.data, 0755) == 0 &&
               (holds_mounts(layout) ? show_entries : mount_overlay)(layout, entry);
    if (S_ISLNK(status.st_mode))
        return readlinkat(entry, "", target, sizeof target - 1) > 0 && symlink(target, layout->to.data) == 0;
    if (!S_ISREG(status.st_mode))
        return true;
    layout->overlays->has_binds = true;
    SCOPED_FD int file = tree_open(entry, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    return file >= 0 && mknod(layout->to.data, S_IFREG | 0644, 0) == 0 &&
           tree_move(file, "", AT_FDCWD, layout->to.data, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

static void layout_free(struct layout *layout)
{
    buffer_free(&layout->points);
    buffer_free(&layout->from);
    buffer_free(&layout->to);
}

/* It follows no link. */
static int open_beneath(const struct buffer *top, struct slice path)
{
    SCOPED_FD int folder = open(top->data, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return folder_make(folder, slice_after(path, slice_starts(path, "/")));
}

/* An overlay would be slow to show what the guest itself does through a writable mount, whose pipes it has anyway. If
 * the host has put another folder at that path, the overlay stays. */
static bool show_plainly(const struct layout *layout, const struct ordered_mount *writable, struct slice path)
{
    struct stat wanted;
    struct stat found;
    SCOPED_FD int folder = open_beneath(&layout->from, path);
    SCOPED_FD int point = open_beneath(&layout->to, path);
    if (point < 0 || fstat(folder, &found) != 0 || fstat(writable->tree, &wanted) != 0 ||
        found.st_dev != wanted.st_dev || found.st_ino != wanted.st_ino)
        return true;
    SCOPED_FD int tree = tree_open(folder, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    return tree >= 0 && tree_move(tree, "", point, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

static bool replace_tree(struct overlays *overlays, struct order *order, size_t number, bool allow_weaker)
{
    struct ordered_mount *mount = &order->mounts[number];
    __attribute__((cleanup(layout_free))) struct layout layout = {overlays};
    buffer_format(&layout.from, STAGE "/from-%zu", number);
    buffer_format(&layout.to, STAGE "/to-%zu", number);
    if (layout.from.failed || layout.to.failed || mkdir(layout.from.data, 0755) != 0 ||
        tree_move(mount->tree, "", AT_FDCWD, layout.from.data, MOVE_MOUNT_F_EMPTY_PATH) != 0 ||
        !list_points(&layout.points))
        return false;
    bool is_shown = show_entry(&layout);
    for (const struct ordered_mount *other = order->mounts; other < order->mounts + order->mount_count; other++)
        if (is_shown && ordered_mount_is_direct(other) && !mount->is_for_rerun &&
            path_is_within(other->host, mount->host))
            is_shown = show_plainly(&layout, other, slice_after(other->host, mount->host.length));
    if (!is_shown && !allow_weaker)
        return false;
    overlays->has_binds |= !is_shown;
    close_fd(&mount->tree);
    mount->tree = tree_open(AT_FDCWD, (is_shown ? layout.to : layout.from).data,
                            OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    return mount->tree >= 0 && tree_restrict(mount->tree, false);
}

bool overlays_make(struct overlays *overlays, struct order *order, bool allow_weaker, struct error *error)
{
    bool has_stage = false;
    for (size_t i = 0; i < order->mount_count; i++) {
        struct ordered_mount *each = &order->mounts[i];
        overlays->has_binds |= each->is_writable;
        if (each->is_writable)
            continue;
        if (!has_stage && !(has_stage = mount("stage", STAGE, "tmpfs", 0, NULL) == 0 && mkdir(EMPTY, 0755) == 0))
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot make room for the mounts");
        if (replace_tree(overlays, order, i, allow_weaker))
            continue;
        fail_errno(error, ERROR_UNAVAILABLE, "the read-only mount at %.*s needs an overlay, which the kernel refuses",
                   SHOWN(each->guest));
        return with_hint(error, "use --copy or --engine wasm; or accept with --allow-weaker that the code can open any "
                                "named pipe in the folder");
    }
    return !has_stage || umount2(STAGE, MNT_DETACH) == 0 ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot put the mounts in place");
}

void overlays_refresh(const struct overlays *overlays)
{
    for (size_t at = 0; at < overlays->contexts.length; at += sizeof(int)) {
        int context = -1;
        memcpy(&context, overlays->contexts.data + at, sizeof context);
        refresh(context);
    }
}
