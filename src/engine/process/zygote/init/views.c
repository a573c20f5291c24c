#include "engine/process/zygote/init/views.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "engine/process/zygote/init/space.h"
#include "engine/process/zygote/mount_calls.h"

#define STAGE "views"

static bool put_at(int tree, const char *name)
{
    return (mkdir(name, 0700) == 0 || errno == EEXIST) &&
           tree_move(tree, "", AT_FDCWD, name, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

bool views_open(struct views *views, struct order *order)
{
    for (size_t i = 0; i < order->mount_count; i++) {
        struct ordered_mount *mount = &order->mounts[i];
        if (!mount->view_count)
            continue;
        if (!put_at(mount->tree, STAGE))
            return false;
        for (size_t view = 0; view < mount->view_count; view++) {
            char path[48];
            snprintf(path, sizeof path, STAGE "/%zu/view", view);
            views->mounts[i].trees[view] = tree_open(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
            snprintf(path, sizeof path, STAGE "/%zu/upper", view);
            views->mounts[i].uppers[view] = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
            if (views->mounts[i].trees[view] < 0 || views->mounts[i].uppers[view] < 0)
                return false;
        }
        close_fd(&mount->tree);
        mount->tree = views->mounts[i].trees[0];
        if (umount2(STAGE, MNT_DETACH) != 0)
            return false;
    }
    return true;
}

/* One that has views, or is mounted in one that has. */
static bool must_move(const struct order *order, size_t number)
{
    for (size_t i = 0; i <= number; i++)
        if (order->mounts[i].view_count && path_is_within(order->mounts[number].guest, order->mounts[i].guest))
            return true;
    return false;
}

/* A mount is moved and not made anew, so a parked copy's open files are in their place when its view comes back. */
bool views_show(struct views *views, struct order *order, size_t number)
{
    for (size_t i = order->mount_count; i--;) {
        char name[48];
        snprintf(name, sizeof name, "view-%zu-%zu", i, views->shown);
        errno = EINVAL;
        if (must_move(order, i) && ((order->mounts[i].view_count && number >= order->mounts[i].view_count) ||
                                    !put_at(order->mounts[i].tree, name)))
            return false;
    }
    for (size_t i = 0; i < order->mount_count; i++) {
        struct ordered_mount *mount = &order->mounts[i];
        mount->tree = mount->view_count ? views->mounts[i].trees[number] : mount->tree;
        if (must_move(order, i) && !space_attach(mount->tree, mount->guest))
            return false;
    }
    views->shown = number;
    return true;
}
