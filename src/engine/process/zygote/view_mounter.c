/* Mounts the overlays of a workspace's layers, in namespaces that last for as long as the supervisor holds them.
 *
 * It takes one FRAME_TREES: the workspace's path, whether it is durable, the first layer and how many, and the path and
 * descriptor of each host folder, or an empty path. It answers with the namespaces, the workspace, and an errno for
 * each folder. src/workspace/workspace.h has the layout. */
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "base/tree.h"
#include "engine/mount_table.h"
#include "engine/process/zygote/identity.h"
#include "engine/process/zygote/mount_calls.h"
#include "engine/process/zygote/root.h"
#include "model/request/mounts.h"

struct wish {
    bool is_durable;
    uint64_t first;
    uint64_t count;
};

static bool make_namespaces(void)
{
    uid_t user = geteuid();
    gid_t group = getegid();
    return (unshare(CLONE_NEWNS) == 0 ||
            (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && identity_map_self(user, group, user, group))) &&
           mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0;
}

/* From the layer's own folder. Unmounting an overlay that is not volatile waits for the whole disk. */
static bool mount_view(int lower, bool is_durable)
{
    char options[128];
    struct statvfs system;
    snprintf(options, sizeof options, "userxattr,%slowerdir=/proc/self/fd/%d,upperdir=upper,workdir=work",
             is_durable ? "" : "volatile,", lower);
    tree_remove(AT_FDCWD, "work");
    /* An overlay that cannot mark its folders would still be mounted, and then fail to remove some. */
    return mkdir("work", 0700) == 0 && setxattr("work", "user.overlay.trial", "", 0, 0) == 0 &&
           (mkdir("view", 0755) == 0 || errno == EEXIST) && fstatvfs(lower, &system) == 0 &&
           mount("overlay", "view", "overlay", MS_NOSUID | MS_NODEV | (system.f_flag & ST_NOEXEC ? MS_NOEXEC : 0),
                 options) == 0 &&
           statvfs("view", &system) == 0 && (!(system.f_flag & ST_RDONLY) || (errno = EROFS, false));
}

/* Root's sandboxes run as nobody, who must seem to own the folder. */
static int open_lower(const char *path, int granted)
{
    struct stat wanted;
    struct stat found;
    SCOPED_FD int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || fstat(granted, &wanted) != 0 || fstat(folder, &found) != 0)
        return -1;
    errno = EXDEV;
    if (!is_same_inode(&wanted, &found) || mount_table_has_beneath(path))
        return -1;
    if (!nobody_is_available())
        return take_fd(&folder);
    SCOPED_FD int tree = identity_lend_tree(folder);
    return tree >= 0 && (mkdir("lower", 0700) == 0 || errno == EEXIST) &&
                   tree_move(tree, "", AT_FDCWD, "lower", MOVE_MOUNT_F_EMPTY_PATH) == 0
               ? take_fd(&tree)
               : -1;
}

static bool mount_folder(int workspace, size_t number, const char *path, int granted, struct wish wish)
{
    char name[48];
    SCOPED_FD int lower = fchdir(workspace) == 0 ? open_lower(path, granted) : -1;
    bool is_mounted = lower >= 0;
    for (uint64_t layer = wish.first; is_mounted && layer < wish.first + wish.count; layer++) {
        snprintf(name, sizeof name, "%zu/%" PRIu64, number, layer);
        is_mounted = fchdir(workspace) == 0 && chdir(name) == 0 && mount_view(lower, wish.is_durable && !layer);
    }
    int cause = errno;
    if (fchdir(workspace) == 0)
        umount2("lower", MNT_DETACH);
    errno = cause;
    return is_mounted;
}

bool view_mounter_serve(struct error *error)
{
    SCOPED_PARCEL struct parcel parcel;
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer answer = {0};
    bool is_root = nobody_is_available();
    if (!parcel_receive(HELPER_CHANNEL_FD, &parcel) || !make_namespaces() || is_root != nobody_is_available())
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a namespace for the overlays");
    buffer_append(&path, frame_take_bytes(&parcel.frame));
    struct wish wish = {frame_take_number(&parcel.frame)};
    wish.first = frame_take_number(&parcel.frame);
    wish.count = frame_take_number(&parcel.frame);
    const int fds[] = {[NAMESPACE_USER] = open("/proc/self/ns/user", O_RDONLY | O_CLOEXEC),
                       [NAMESPACE_MOUNT] = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC),
                       [NAMESPACE_COUNT] = open(buffer_text(&path), O_PATH | O_DIRECTORY | O_CLOEXEC)};
    size_t mark = frame_begin(&answer, FRAME_TREES);
    for (size_t number = 0; parcel.frame.rest.length && !parcel.frame.broken; number++) {
        buffer_clear(&path);
        buffer_append(&path, frame_take_bytes(&parcel.frame));
        SCOPED_FD int granted = path.length ? parcel_take_fd(&parcel) : -1;
        bool is_done = !path.length || mount_folder(fds[NAMESPACE_COUNT], number, path.data, granted, wish);
        frame_put_number(&answer, is_done ? 0 : (uint64_t)(errno ? errno : EINVAL));
    }
    frame_end(&answer, mark);
    return parcel_send(HELPER_CHANNEL_FD, &answer, fds, COUNT_OF(fds));
}
