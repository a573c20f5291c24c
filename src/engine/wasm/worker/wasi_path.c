/* The WASI calls that take a path. */
#include "engine/wasm/worker/remote.h"

/* `path` is an address and a length. */
static enum wasi_errno locate(struct wasi *wasi, uint64_t fd, const uint64_t *path, uint64_t lookup_flags,
                              struct place *place)
{
    const struct descriptor *start = wasi_descriptor(wasi, fd);
    const char *bytes = wasi_memory(wasi, path[0], path[1]);
    if (!start)
        return WASI_EBADF;
    if (!bytes)
        return WASI_EFAULT;
    if (start->remote) {
        *place = (struct place){.mount = start->remote, .beyond = {{bytes, path[1]}}};
        return lookup_check(place->beyond[0]);
    }
    wasi_stamp(wasi);
    return lookup(wasi->tree, start->node, (struct slice){bytes, path[1]}, lookup_flags & WASI_LOOKUP_FOLLOW, place);
}

static enum wasi_errno locate_existing(struct wasi *wasi, uint64_t fd, const uint64_t *path, uint64_t lookup_flags,
                                       struct place *place)
{
    enum wasi_errno status = locate(wasi, fd, path, lookup_flags, place);
    return status || place->node || place->mount ? status : WASI_ENOENT;
}

/* A name that may be made. */
static enum wasi_errno locate_vacant(struct wasi *wasi, uint64_t fd, const uint64_t *path, struct place *place)
{
    enum wasi_errno status = locate(wasi, fd, path, 0, place);
    if (status || place->mount)
        return status;
    if (place->node)
        return WASI_EEXIST;
    return place->folder->read_only ? WASI_EROFS : WASI_OK;
}

/* Whether the name may be taken away. */
static enum wasi_errno check_removable(const struct place *place)
{
    if (place->mount)
        return WASI_OK;
    if (!place->folder)
        return WASI_EINVAL;
    return place->folder->read_only ? WASI_EROFS : WASI_OK;
}

static enum wasi_errno prepare_open(struct wasi *wasi, struct place *place, uint64_t flags, bool writable)
{
    struct node *node = place->node;
    if (!node) {
        if (!(flags & WASI_OPEN_CREATE))
            return WASI_ENOENT;
        if (place->wants_folder || flags & WASI_OPEN_FOLDER)
            return WASI_EISDIR;
        return place->folder->read_only ? WASI_EROFS
                                        : tree_create(wasi->tree, place->folder, place->name, NODE_FILE, &place->node);
    }
    bool changing = writable || flags & WASI_OPEN_TRUNCATE;
    if (flags & WASI_OPEN_CREATE && flags & WASI_OPEN_EXCLUSIVE)
        return WASI_EEXIST;
    if (node->kind == NODE_LINK)
        return WASI_ELOOP;
    if (node->kind == NODE_FOLDER)
        return changing && !(flags & WASI_OPEN_FOLDER) ? WASI_EISDIR : WASI_OK;
    if (flags & WASI_OPEN_FOLDER)
        return WASI_ENOTDIR;
    if (node->kind != NODE_FILE || !changing)
        return WASI_OK;
    if (node->read_only)
        return WASI_EROFS;
    return flags & WASI_OPEN_TRUNCATE ? tree_resize(wasi->tree, node, 0) : WASI_OK;
}

static enum wasi_errno path_open(struct wasi *wasi, const uint64_t *arguments)
{
    struct place place;
    enum wasi_errno status = locate(wasi, arguments[0], &arguments[2], arguments[1], &place);
    if (status)
        return status;
    size_t fd = wasi_free_descriptor(wasi);
    if (fd == MAX_DESCRIPTORS)
        return WASI_EMFILE;
    if (!wasi_memory(wasi, arguments[8], 4))
        return WASI_EFAULT;
    bool writable = arguments[5] & WASI_RIGHT_WRITE;
    struct mount_reply remote = {0};
    if (place.mount) {
        remote = remote_at(
            wasi, &place, NULL,
            (struct mount_call){MOUNT_OPEN, .numbers = {arguments[4], writable, arguments[1] & WASI_LOOKUP_FOLLOW}});
        place.node = wasi->tree->root;
    }
    status = place.mount ? remote.status : prepare_open(wasi, &place, arguments[4], writable);
    if (status)
        return status;

    tree_hold(place.node);
    wasi->descriptors[fd] = (struct descriptor){
        .node = place.node,
        .flags = (uint16_t)arguments[7],
        .readable = arguments[5] & (WASI_RIGHT_READ | WASI_RIGHT_READDIR),
        .writable = writable && (place.mount || place.node->kind != NODE_FOLDER),
        .remote = remote.number,
        .remote_type = slice_is(remote.data, "\3") ? WASI_TYPE_FOLDER : WASI_TYPE_FILE,
    };
    if (place.mount && wasi->seam->is_live)
        remote_remember(&wasi->descriptors[fd], &wasi->descriptors[arguments[0]], &place);
    return wasi_store(wasi, arguments[8], fd, 4);
}

static enum wasi_errno path_create_directory(struct wasi *wasi, const uint64_t *arguments)
{
    struct place place;
    enum wasi_errno status = locate_vacant(wasi, arguments[0], &arguments[1], &place);
    if (!status && place.mount)
        return remote_at(wasi, &place, NULL, (struct mount_call){MOUNT_MAKE_FOLDER}).status;
    return status ? status : tree_create(wasi->tree, place.folder, place.name, NODE_FOLDER, &place.node);
}

static enum wasi_errno path_filestat_get(struct wasi *wasi, const uint64_t *arguments)
{
    struct place place;
    enum wasi_errno status = locate_existing(wasi, arguments[0], &arguments[2], arguments[1], &place);
    if (!status && place.mount) {
        struct mount_call call = {MOUNT_STATUS, .numbers = {arguments[1] & WASI_LOOKUP_FOLLOW}};
        return remote_store(wasi, remote_at(wasi, &place, NULL, call), arguments[4], WASI_STATUS_SIZE, NEVER);
    }
    return status ? status : wasi_store_status(wasi, arguments[4], place.node);
}

static enum wasi_errno path_filestat_set_times(struct wasi *wasi, const uint64_t *arguments)
{
    struct place place;
    enum wasi_errno status = locate_existing(wasi, arguments[0], &arguments[2], arguments[1], &place);
    if (!status && place.mount)
        return remote_at(wasi, &place, NULL,
                         (struct mount_call){MOUNT_SET_TIMES, .numbers = {arguments[4], arguments[5], arguments[6]}})
            .status;
    return status ? status : wasi_set_times(wasi, place.node, &arguments[4]);
}

static enum wasi_errno path_link(struct wasi *wasi, const uint64_t *arguments)
{
    struct place from;
    struct place to;
    enum wasi_errno status = locate_existing(wasi, arguments[0], &arguments[2], arguments[1], &from);
    status = status ? status : locate_vacant(wasi, arguments[4], &arguments[5], &to);
    if (status)
        return status;
    if (from.mount && to.mount)
        return remote_at(wasi, &from, &to, (struct mount_call){MOUNT_HARD_LINK}).status;
    if (from.mount || to.mount || from.node->kind == NODE_FOLDER)
        return WASI_EPERM;
    return from.node->shared ? WASI_EXDEV : tree_link(wasi->tree, to.folder, to.name, from.node);
}

static enum wasi_errno path_symlink(struct wasi *wasi, const uint64_t *arguments)
{
    struct slice target = {wasi_memory(wasi, arguments[0], arguments[1]), arguments[1]};
    if (!target.data)
        return WASI_EFAULT;
    /* The target may one day give a file its name, so it is held to the rules for a path. */
    struct place place;
    enum wasi_errno status = lookup_check(target);
    status = status ? status : locate_vacant(wasi, arguments[2], &arguments[3], &place);
    if (!status && place.mount)
        return remote_at(wasi, &place, NULL, (struct mount_call){MOUNT_MAKE_LINK, .data = target}).status;
    status = status ? status : tree_create(wasi->tree, place.folder, place.name, NODE_LINK, &place.node);
    if (status)
        return status;
    status = tree_write(wasi->tree, place.node, 0, target);
    if (status)
        tree_unlink(wasi->tree, place.folder, place.folder->last);
    return status;
}

static enum wasi_errno path_readlink(struct wasi *wasi, const uint64_t *arguments)
{
    struct place place;
    enum wasi_errno status = locate_existing(wasi, arguments[0], &arguments[1], 0, &place);
    if (!status && place.mount)
        return remote_store(wasi, remote_at(wasi, &place, NULL, (struct mount_call){MOUNT_READ_LINK}), arguments[3],
                            arguments[4], arguments[5]);
    if (status || place.node->kind != NODE_LINK)
        return status ? status : WASI_EINVAL;
    struct slice target = slice_first(node_contents(place.node), arguments[4]);
    char *bytes = wasi_memory(wasi, arguments[3], target.length);
    if (!bytes)
        return WASI_EFAULT;
    memcpy(bytes, target.data, target.length);
    return wasi_store(wasi, arguments[5], target.length, 4);
}

/* Whether `node` may be removed by a call that is meant for a folder, or for anything else. */
static enum wasi_errno check_removal(const struct node *node, bool as_folder)
{
    if ((node->kind == NODE_FOLDER) != as_folder)
        return as_folder ? WASI_ENOTDIR : WASI_EISDIR;
    return node->first ? WASI_ENOTEMPTY : WASI_OK;
}

enum wasi_errno wasi_remove(struct wasi *wasi, const struct place *place, bool as_folder)
{
    if (place->mount)
        return remote_at(wasi, place, NULL, (struct mount_call){as_folder ? MOUNT_REMOVE_FOLDER : MOUNT_UNLINK}).status;
    enum wasi_errno status = check_removable(place);
    status = status ? status : check_removal(place->node, as_folder);
    if (!status)
        tree_unlink(wasi->tree, place->folder, place->entry);
    return status;
}

static enum wasi_errno remove_name(struct wasi *wasi, const uint64_t *arguments, bool as_folder)
{
    struct place place;
    enum wasi_errno status = locate_existing(wasi, arguments[0], &arguments[1], 0, &place);
    return status ? status : wasi_remove(wasi, &place, as_folder);
}

static enum wasi_errno path_remove_directory(struct wasi *wasi, const uint64_t *arguments)
{
    return remove_name(wasi, arguments, true);
}

static enum wasi_errno path_unlink_file(struct wasi *wasi, const uint64_t *arguments)
{
    return remove_name(wasi, arguments, false);
}

static enum wasi_errno check_destination(const struct node *moved, const struct place *to)
{
    if (!to->folder)
        return WASI_EINVAL;
    if (to->folder->read_only)
        return WASI_EROFS;
    if (to->wants_folder && moved->kind != NODE_FOLDER)
        return WASI_ENOTDIR;
    for (const struct node *above = to->folder; above; above = above->parent)
        if (above == moved)
            return WASI_EINVAL;
    return to->node && to->node != moved ? check_removal(to->node, moved->kind == NODE_FOLDER) : WASI_OK;
}

enum wasi_errno wasi_rename(struct wasi *wasi, const struct place *from, const struct place *to)
{
    enum wasi_errno status = check_removable(from);
    if (!status && (from->mount || to->mount))
        return remote_at(wasi, from, to, (struct mount_call){MOUNT_RENAME}).status;
    status = status ? status : check_destination(from->node, to);
    if (status || to->node == from->node)
        return status;
    if (to->entry)
        tree_replace(wasi->tree, to->folder, to->entry, from->node);
    else
        status = tree_link(wasi->tree, to->folder, to->name, from->node);
    if (!status)
        tree_unlink(wasi->tree, from->folder, from->entry);
    return status;
}

static enum wasi_errno path_rename(struct wasi *wasi, const uint64_t *arguments)
{
    struct place from;
    struct place to;
    enum wasi_errno status = locate_existing(wasi, arguments[0], &arguments[1], 0, &from);
    status = status ? status : locate(wasi, arguments[3], &arguments[4], 0, &to);
    return status ? status : wasi_rename(wasi, &from, &to);
}

const struct wasi_call wasi_path_calls[] = {
    {"path_create_directory", "iii", path_create_directory},
    {"path_filestat_get", "iiiii", path_filestat_get},
    {"path_filestat_set_times", "iiiiIIi", path_filestat_set_times},
    {"path_link", "iiiiiii", path_link},
    {"path_open", "iiiiiIIii", path_open},
    {"path_readlink", "iiiiii", path_readlink},
    {"path_remove_directory", "iii", path_remove_directory},
    {"path_rename", "iiiiii", path_rename},
    {"path_symlink", "iiiii", path_symlink},
    {"path_unlink_file", "iii", path_unlink_file},
    {0},
};
