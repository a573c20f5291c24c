#include "engine/wasm/worker/files.h"

#include "engine/wasm/worker/remote.h"

/* Of WASI's dirent, and of the size in its filestat. */
#define DIRENT_SIZE 24
#define SIZE_OFFSET 32
#define LISTING_ROOM (64 * KILOBYTE)

int files_host_errno(enum wasi_errno status)
{
    static const int causes[] = {
        [WASI_EACCES] = EACCES, [WASI_EBADF] = EBADF,   [WASI_EBUSY] = EBUSY,     [WASI_EEXIST] = EEXIST,
        [WASI_EFBIG] = EFBIG,   [WASI_EILSEQ] = EILSEQ, [WASI_EINVAL] = EINVAL,   [WASI_EISDIR] = EISDIR,
        [WASI_ELOOP] = ELOOP,   [WASI_EMFILE] = EMFILE, [WASI_ENOENT] = ENOENT,   [WASI_ENAMETOOLONG] = ENAMETOOLONG,
        [WASI_ENOMEM] = ENOMEM, [WASI_ENOSPC] = ENOSPC, [WASI_ENOTDIR] = ENOTDIR, [WASI_ENOTSUP] = ENOTSUP,
        [WASI_EPERM] = EPERM,   [WASI_EROFS] = EROFS,
    };
    if (status == WASI_OK)
        return 0;
    return (size_t)status < COUNT_OF(causes) && causes[status] ? causes[status] : EIO;
}

static enum wasi_errno find(struct wasi *wasi, struct slice path, struct place *place)
{
    return lookup(wasi->tree, wasi->tree->root, path, true, place);
}

static enum wasi_errno find_existing(struct wasi *wasi, struct slice path, struct place *place)
{
    enum wasi_errno status = find(wasi, path, place);
    return status || place->node || place->mount ? status : WASI_ENOENT;
}

static enum wasi_errno open_remote(struct wasi *wasi, const struct place *place, uint64_t flags,
                                   struct descriptor *open)
{
    struct mount_call call = {MOUNT_OPEN, .numbers = {flags, (flags & WASI_OPEN_CREATE) != 0, true}};
    struct mount_reply reply = remote_at(wasi, place, NULL, call);
    *open = (struct descriptor){.remote = reply.number};
    return reply.status;
}

/* Passes `status` on. */
static enum wasi_errno close_remote(struct wasi *wasi, const struct descriptor *open, enum wasi_errno status)
{
    remote_on(wasi, open, (struct mount_call){MOUNT_CLOSE});
    return status;
}

/* `name` is an entry of an open folder, or empty. */
static uint64_t remote_size(struct wasi *wasi, const struct descriptor *open, struct slice name)
{
    struct mount_reply reply = remote_on(wasi, open, (struct mount_call){MOUNT_STATUS, .path = name});
    return reply.data.length == WASI_STATUS_SIZE ? wasi_load(reply.data.data + SIZE_OFFSET, 8) : 0;
}

static enum wasi_errno read_remote(struct wasi *wasi, const struct descriptor *open, struct buffer *contents)
{
    if (remote_size(wasi, open, (struct slice){0}) > MAX_FILES_SIZE)
        return WASI_EFBIG;
    for (;;) {
        struct mount_call call = {MOUNT_READ, .numbers = {contents->length, MAX_MOUNT_TRANSFER}};
        struct mount_reply reply = remote_on(wasi, open, call);
        if (reply.status || reply.data.length == 0)
            return reply.status;
        buffer_append(contents, reply.data);
        if (contents->failed || contents->length > MAX_FILES_SIZE)
            return contents->failed ? WASI_ENOMEM : WASI_EFBIG;
    }
}

int files_read(struct wasi *wasi, struct slice path, struct buffer *storage, struct slice *contents)
{
    struct place place;
    struct descriptor open;
    enum wasi_errno status = find_existing(wasi, path, &place);
    if (status)
        return files_host_errno(status);
    if (place.mount) {
        status = open_remote(wasi, &place, 0, &open);
        status = status ? status : close_remote(wasi, &open, read_remote(wasi, &open, storage));
        *contents = buffer_slice(storage);
        return files_host_errno(status);
    }
    if (place.node->kind != NODE_FILE)
        return place.node->kind == NODE_FOLDER ? EISDIR : EINVAL;
    *contents = node_contents(place.node);
    return contents->length > MAX_FILES_SIZE ? EFBIG : 0;
}

static enum wasi_errno write_remote(struct wasi *wasi, const struct descriptor *open, struct slice contents,
                                    size_t from)
{
    enum wasi_errno status = WASI_OK;
    for (size_t at = from; at < contents.length && !status; at += MAX_MOUNT_TRANSFER) {
        struct slice piece = slice_first(slice_after(contents, at), MAX_MOUNT_TRANSFER);
        status = remote_on(wasi, open, (struct mount_call){MOUNT_WRITE, .numbers = {at}, .data = piece}).status;
    }
    return status;
}

/* What it gains is written first, and nothing of the old is touched until there has been room for that. */
static enum wasi_errno overwrite_remote(struct wasi *wasi, const struct descriptor *open, struct slice contents)
{
    uint64_t old_size = remote_size(wasi, open, (struct slice){0});
    size_t kept = smaller(old_size, contents.length);
    enum wasi_errno status = write_remote(wasi, open, contents, kept);
    status = status ? status : write_remote(wasi, open, slice_first(contents, kept), 0);
    struct mount_call resize = {MOUNT_RESIZE, .numbers = {status ? old_size : contents.length}};
    enum wasi_errno resized = remote_on(wasi, open, resize).status;
    return status ? status : resized;
}

static enum wasi_errno write_scratch(struct tree *tree, struct place *place, struct slice contents)
{
    bool is_new = !place->node;
    if (is_new ? place->wants_folder : place->node->kind == NODE_FOLDER)
        return WASI_EISDIR;
    if ((is_new ? place->folder : place->node)->read_only)
        return WASI_EROFS;
    enum wasi_errno status = is_new ? tree_create(tree, place->folder, place->name, NODE_FILE, &place->node) : WASI_OK;
    if (status)
        return status;
    status = tree_write(tree, place->node, 0, contents);
    if (status && is_new)
        tree_unlink(tree, place->folder, place->folder->last);
    return status ? status : tree_resize(tree, place->node, contents.length);
}

static enum wasi_errno write_file(struct wasi *wasi, struct slice path, struct slice contents)
{
    struct place place;
    struct descriptor open;
    enum wasi_errno status = find(wasi, path, &place);
    if (status || !place.mount)
        return status ? status : write_scratch(wasi->tree, &place, contents);
    bool is_new = !open_remote(wasi, &place, WASI_OPEN_CREATE | WASI_OPEN_EXCLUSIVE, &open);
    status = is_new ? WASI_OK : open_remote(wasi, &place, WASI_OPEN_CREATE, &open);
    status = status ? status : close_remote(wasi, &open, overwrite_remote(wasi, &open, contents));
    if (status && is_new)
        remote_at(wasi, &place, NULL, (struct mount_call){MOUNT_UNLINK});
    return status;
}

static enum wasi_errno make_folder(struct wasi *wasi, struct slice path)
{
    struct place place;
    enum wasi_errno status = find(wasi, path, &place);
    if (status || place.node)
        return status;
    if (place.mount)
        return remote_at(wasi, &place, NULL, (struct mount_call){MOUNT_STATUS, .numbers = {true}}).status
                   ? remote_at(wasi, &place, NULL, (struct mount_call){MOUNT_MAKE_FOLDER}).status
                   : WASI_OK;
    return place.folder->read_only ? WASI_EROFS
                                   : tree_create(wasi->tree, place.folder, place.name, NODE_FOLDER, &place.node);
}

int files_write(struct wasi *wasi, struct slice path, struct slice contents)
{
    enum wasi_errno status = write_file(wasi, path, contents);
    if (status != WASI_ENOENT)
        return files_host_errno(status);
    status = slice_ends(path, "/") ? WASI_EISDIR : WASI_OK;
    for (size_t length = 1; length < path.length && !status; length++)
        if (path.data[length] == '/')
            status = make_folder(wasi, slice_first(path, length));
    return files_host_errno(status ? status : write_file(wasi, path, contents));
}

int files_place(struct wasi *wasi, struct slice name, struct slice contents)
{
    SCOPED_BUFFER struct buffer whole = {0};
    buffer_append_text(&whole, "/sandbox/");
    buffer_append(&whole, name);
    if (whole.failed)
        return ENOMEM;
    struct slice path = buffer_slice(&whole);
    struct place place;
    if (find(wasi, path, &place) || !place.mount)
        return files_write(wasi, path, contents);
    enum wasi_errno status =
        tree_create_path(wasi->tree, wasi->tree->root, slice_after(path, 1), NODE_FILE, &place.node);
    return files_host_errno(status ? status : tree_write(wasi->tree, place.node, 0, contents));
}

static void list_entry(struct buffer *listing, struct slice name, enum wasi_file_type type, uint64_t size)
{
    frame_put_bytes(listing, name);
    frame_put_number(listing, type == WASI_TYPE_FILE     ? ENTRY_FILE
                              : type == WASI_TYPE_FOLDER ? ENTRY_FOLDER
                              : type == WASI_TYPE_LINK   ? ENTRY_LINK
                                                         : ENTRY_OTHER);
    frame_put_number(listing, type == WASI_TYPE_FILE ? size : 0);
}

static enum wasi_errno list_remote(struct wasi *wasi, const struct descriptor *open, struct buffer *listing)
{
    SCOPED_BUFFER struct buffer batch = {0};
    for (uint64_t cookie = 0; listing->length <= MAX_FILES_SIZE;) {
        struct mount_reply reply =
            remote_on(wasi, open, (struct mount_call){MOUNT_LIST, .numbers = {cookie, LISTING_ROOM}});
        if (reply.status || reply.data.length < DIRENT_SIZE)
            return reply.status;
        /* The reply would not outlast the calls for its sizes. */
        buffer_clear(&batch);
        buffer_append(&batch, reply.data);
        if (batch.failed || listing->failed)
            return WASI_ENOMEM;
        for (struct slice rest = buffer_slice(&batch); rest.length >= DIRENT_SIZE;) {
            struct slice name = slice_first(slice_after(rest, DIRENT_SIZE), wasi_load(rest.data + 16, 4));
            enum wasi_file_type type = (enum wasi_file_type)wasi_load(rest.data + 20, 1);
            list_entry(listing, name, type, type == WASI_TYPE_FILE ? remote_size(wasi, open, name) : 0);
            cookie = wasi_load(rest.data, 8);
            rest = slice_after(rest, DIRENT_SIZE + name.length);
        }
    }
    return WASI_EFBIG;
}

int files_list(struct wasi *wasi, struct slice path, struct buffer *listing)
{
    struct place place;
    struct descriptor open;
    enum wasi_errno status = find_existing(wasi, path, &place);
    if (!status && place.mount) {
        status = open_remote(wasi, &place, WASI_OPEN_FOLDER, &open);
        status = status ? status : close_remote(wasi, &open, list_remote(wasi, &open, listing));
    } else if (!status) {
        status = place.node->kind == NODE_FOLDER ? WASI_OK : WASI_ENOTDIR;
        for (const struct tree_entry *entry = place.node->first; entry; entry = entry->next)
            list_entry(listing, entry->name, wasi_type_of(entry->node), entry->node->size);
    }
    return listing->failed ? ENOMEM : listing->length > MAX_FILES_SIZE ? EFBIG : files_host_errno(status);
}
