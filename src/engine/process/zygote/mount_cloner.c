/* A zygote sees none of the host's folders, and a mount can be copied only from within its own mount namespace. So a
 * process that does see them makes a detached copy of each, and those go to the sandbox as descriptors.
 *
 * It takes one FRAME_TREES, with any namespaces that hold views, and the path, name, mode, number of views and
 * descriptor of each folder, and answers with another. */
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "engine/mount_table.h"
#include "engine/process/zygote/identity.h"
#include "engine/process/zygote/mount_calls.h"
#include "engine/process/zygote/root.h"

/* By its path, which is checked to lead to the folder that was granted. */
static int copy_tree(const char *path, const char *name, int granted, bool is_writable, bool has_views, bool as_root,
                     struct error *error)
{
    struct stat wanted;
    struct stat found;
    SCOPED_FD int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0 || fstat(granted, &wanted) != 0 || fstat(folder, &found) != 0 || wanted.st_dev != found.st_dev ||
        wanted.st_ino != found.st_ino) {
        fail(error, ERROR_INVALID_REQUEST, "the folder %s has moved since it was granted", name);
        return -1;
    }
    /* It is the first view, of a folder of them that nobody owns already. */
    if (has_views) {
        SCOPED_FD int view = take_fd(&folder);
        folder = openat(view, "../..", O_PATH | O_DIRECTORY | O_CLOEXEC);
        as_root = false;
    }
    SCOPED_FD int tree = as_root ? identity_lend_tree(folder) : -1;
    mode_t needed = S_IROTH | S_IXOTH | (is_writable ? S_IWOTH : 0);
    if (as_root && tree < 0 && (found.st_mode & needed) != needed && found.st_uid != NOBODY) {
        fail_errno(error, ERROR_UNAVAILABLE, "root's sandboxes run as nobody, to whom %s cannot be lent", name);
        error_set_hint(error, "run as an ordinary user, open the folder to all with chmod, or use --copy");
        return -1;
    }
    if (tree < 0)
        tree = tree_open(folder, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    if (tree >= 0 && tree_restrict(tree, is_writable))
        return take_fd(&tree);
    fail_errno(error, ERROR_UNAVAILABLE, "cannot mount %s", name);
    return -1;
}

/* Root's views are in its own user namespace, which cannot be entered again. */
static bool enter_views(struct parcel *parcel)
{
    SCOPED_FD int user = parcel_take_fd(parcel);
    SCOPED_FD int mounts = parcel_take_fd(parcel);
    return (setns(user, CLONE_NEWUSER) == 0 || errno == EINVAL) && setns(mounts, CLONE_NEWNS) == 0;
}

bool mount_cloner_serve(struct error *error)
{
    SCOPED_PARCEL struct parcel parcel;
    if (!parcel_receive(HELPER_CHANNEL_FD, &parcel))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot receive the mounts");
    uid_t user = geteuid();
    gid_t group = getegid();
    bool as_root = nobody_is_available();
    if (frame_take_number(&parcel.frame) && !enter_views(&parcel))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot reach the views of the review mounts");
    SCOPED_FD int trial = tree_open(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    if (trial < 0 && (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0 || !identity_map_self(user, group, user, group)))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a namespace for the mounts");

    int trees[MAX_PARCEL_FDS];
    size_t count = 0;
    for (; parcel.taken < parcel.count; count++) {
        SCOPED_BUFFER struct buffer path = {0};
        SCOPED_BUFFER struct buffer name = {0};
        SCOPED_FD int granted = parcel_take_fd(&parcel);
        buffer_append(&path, frame_take_bytes(&parcel.frame));
        buffer_append(&name, frame_take_bytes(&parcel.frame));
        bool is_writable = frame_take_number(&parcel.frame);
        bool has_views = frame_take_number(&parcel.frame);
        if (!mount_table_check(buffer_text(&path), buffer_text(&name), error) ||
            (trees[count] = copy_tree(buffer_text(&path), buffer_text(&name), granted, is_writable, has_views, as_root,
                                      error)) < 0)
            return false;
    }
    SCOPED_BUFFER struct buffer answer = {0};
    frame_put_raw(&answer, FRAME_TREES, (struct slice){0});
    return parcel_send(HELPER_CHANNEL_FD, &answer, trees, count);
}
