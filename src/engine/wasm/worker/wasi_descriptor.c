/* The WASI calls on an open descriptor. */
#include "engine/wasm/worker/remote.h"

enum {
    MAX_VECTORS = 1024,
    DIRENT_SIZE = 24,
};

/* Moves up to `*count` bytes at `offset`, and sets `*count` to how many it did. */
typedef enum wasi_errno mover(struct wasi *wasi, struct node *node, uint64_t offset, char *bytes, size_t *count);

static enum wasi_errno read_some(struct wasi *wasi, struct node *node, uint64_t offset, char *bytes, size_t *count)
{
    struct slice found = {0};
    switch (node->kind) {
    case NODE_FOLDER:
        return WASI_EISDIR;
    case NODE_RANDOM:
        seam_random(wasi->seam, bytes, *count);
        return WASI_OK;
    case NODE_FILE:
    case NODE_STDIN:
        found = slice_first(slice_after(wasi_contents(wasi, node), offset), *count);
        break;
    case NODE_CHANNEL:
        if (seam_wait(wasi->seam, NEVER, true) == SEAM_INTERRUPTED)
            return WASI_EINTR;
        found = seam_receive(wasi->seam, *count);
        break;
    default:
        break;
    }
    if (found.length)
        memcpy(bytes, found.data, found.length);
    *count = found.length;
    return WASI_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is a mover */
static enum wasi_errno write_some(struct wasi *wasi, struct node *node, uint64_t offset, char *bytes, size_t *count)
{
    struct slice written = {bytes, *count};
    switch (node->kind) {
    case NODE_FILE:
        wasi_stamp(wasi);
        return tree_write(wasi->tree, node, offset, written);
    case NODE_STDOUT:
        seam_send(wasi->seam, FRAME_STDOUT, written);
        break;
    case NODE_STDERR:
        seam_send(wasi->seam, FRAME_STDERR, written);
        break;
    case NODE_CHANNEL:
        seam_send(wasi->seam, FRAME_CHANNEL, written);
        break;
    default:
        break;
    }
    return WASI_OK;
}

static enum wasi_errno check_transfer(const struct descriptor *descriptor, mover *move, bool is_positioned,
                                      uint64_t vector_count)
{
    if (!descriptor || !(move == read_some ? descriptor->readable : descriptor->writable))
        return WASI_EBADF;
    if (is_positioned && wasi_type_of(descriptor->node) != WASI_TYPE_FILE && !descriptor->remote)
        return WASI_ESPIPE;
    return vector_count > MAX_VECTORS ? WASI_EINVAL : WASI_OK;
}

static enum wasi_errno move_once(struct wasi *wasi, const struct descriptor *descriptor, mover *move, uint64_t *offset,
                                 char *bytes, size_t *count)
{
    if (!bytes || *count == 0)
        return bytes ? WASI_OK : WASI_EFAULT;
    if (descriptor->remote)
        return remote_transfer(wasi, descriptor, move == write_some, offset, bytes, count);
    enum wasi_errno status = move(wasi, descriptor->node, *offset, bytes, count);
    *offset = add_saturating(*offset, status ? 0 : *count);
    return status;
}

/* `arguments` starts with a descriptor, a list of vectors and their number. `position` is NULL for the
 * descriptor's own. */
static enum wasi_errno transfer(struct wasi *wasi, const uint64_t *arguments, mover *move, const uint64_t *position,
                                uint64_t total_address)
{
    struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    enum wasi_errno refusal = check_transfer(descriptor, move, position != NULL, arguments[2]);
    if (refusal)
        return refusal;
    struct node *node = descriptor->node;
    const char *vectors = wasi_memory(wasi, arguments[1], arguments[2] * 8);
    if (!vectors)
        return WASI_EFAULT;

    bool appending = move == write_some && descriptor->flags & WASI_FLAG_APPEND;
    uint64_t offset = position ? *position : appending ? node->size : descriptor->offset;
    uint64_t total = 0;
    for (uint64_t i = 0; i < arguments[2] && !wasi->seam->ending; i++) {
        size_t wanted = wasi_load(vectors + i * 8 + 4, 4);
        char *bytes = wasi_memory(wasi, wasi_load(vectors + i * 8, 4), wanted);
        size_t count = smaller(wanted, INT32_MAX - total);
        enum wasi_errno status = move_once(wasi, descriptor, move, &offset, bytes, &count);
        if (status && total == 0)
            return status;
        if (status)
            break;
        total += count;
        /* Reading on from the channel could wait, with bytes already in hand. */
        if (count < wanted || (count && move == read_some && node->kind == NODE_CHANNEL))
            break;
    }
    if (!position)
        descriptor->offset = offset;
    return wasi_store(wasi, total_address, total, 4);
}

static enum wasi_errno fd_read(struct wasi *wasi, const uint64_t *arguments)
{
    return transfer(wasi, arguments, read_some, NULL, arguments[3]);
}

static enum wasi_errno fd_write(struct wasi *wasi, const uint64_t *arguments)
{
    return transfer(wasi, arguments, write_some, NULL, arguments[3]);
}

static enum wasi_errno fd_pread(struct wasi *wasi, const uint64_t *arguments)
{
    return transfer(wasi, arguments, read_some, &arguments[3], arguments[4]);
}

static enum wasi_errno fd_pwrite(struct wasi *wasi, const uint64_t *arguments)
{
    return transfer(wasi, arguments, write_some, &arguments[3], arguments[4]);
}

static uint64_t size_of(struct wasi *wasi, const struct descriptor *descriptor)
{
    if (!descriptor->remote)
        return wasi_contents(wasi, descriptor->node).length;
    struct slice status = remote_on(wasi, descriptor, (struct mount_call){MOUNT_STATUS}).data;
    return status.length == WASI_STATUS_SIZE ? wasi_load(status.data + 32, 8) : 0;
}

static enum wasi_errno fd_seek(struct wasi *wasi, const uint64_t *arguments)
{
    struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    if (!descriptor)
        return WASI_EBADF;
    if (wasi_type_of(descriptor->node) != WASI_TYPE_FILE && descriptor->node->kind != NODE_NULL && !descriptor->remote)
        return WASI_ESPIPE;
    const uint64_t bases[] = {[WASI_SEEK_SET] = 0,
                              [WASI_SEEK_CURRENT] = descriptor->offset,
                              [WASI_SEEK_END] = arguments[2] == WASI_SEEK_END ? size_of(wasi, descriptor) : 0};
    int64_t offset = 0;
    if (arguments[2] >= COUNT_OF(bases) ||
        __builtin_add_overflow(bases[arguments[2]], (int64_t)arguments[1], &offset) || offset < 0)
        return WASI_EINVAL;
    descriptor->offset = (uint64_t)offset;
    return wasi_store(wasi, arguments[3], descriptor->offset, 8);
}

static enum wasi_errno fd_tell(struct wasi *wasi, const uint64_t *arguments)
{
    return fd_seek(wasi, (const uint64_t[]){arguments[0], 0, WASI_SEEK_CURRENT, arguments[1]});
}

static enum wasi_errno fd_close(struct wasi *wasi, const uint64_t *arguments)
{
    struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    if (!descriptor)
        return WASI_EBADF;
    if (descriptor->remote)
        remote_on(wasi, descriptor, (struct mount_call){MOUNT_CLOSE});
    wasi_release(wasi, descriptor);
    return WASI_OK;
}

static enum wasi_errno fd_renumber(struct wasi *wasi, const uint64_t *arguments)
{
    struct descriptor *from = wasi_descriptor(wasi, arguments[0]);
    struct descriptor *to = wasi_descriptor(wasi, arguments[1]);
    if (!from || !to)
        return WASI_EBADF;
    struct descriptor replaced = *to;
    *to = *from;
    *from = replaced;
    return from == to ? WASI_OK : fd_close(wasi, arguments);
}

static enum wasi_errno only_check_open(struct wasi *wasi, const uint64_t *arguments)
{
    return wasi_descriptor(wasi, arguments[0]) ? WASI_OK : WASI_EBADF;
}

static enum wasi_errno fd_fdstat_get(struct wasi *wasi, const uint64_t *arguments)
{
    const struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    if (!descriptor)
        return WASI_EBADF;
    uint64_t rights = WASI_RIGHTS_ALL;
    if (!descriptor->readable)
        rights &= ~(uint64_t)(WASI_RIGHT_READ | WASI_RIGHT_READDIR);
    if (!descriptor->writable)
        rights &= ~(uint64_t)WASI_RIGHT_WRITE;
    uint64_t type = descriptor->remote ? descriptor->remote_type : wasi_type_of(descriptor->node);
    const uint64_t status[] = {type | (uint64_t)descriptor->flags << 16, rights, WASI_RIGHTS_ALL};
    char *bytes = wasi_memory(wasi, arguments[1], sizeof status);
    if (!bytes)
        return WASI_EFAULT;
    memcpy(bytes, status, sizeof status);
    return WASI_OK;
}

static enum wasi_errno fd_fdstat_set_flags(struct wasi *wasi, const uint64_t *arguments)
{
    struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    if (!descriptor)
        return WASI_EBADF;
    descriptor->flags = (uint16_t)arguments[1];
    return WASI_OK;
}

static enum wasi_errno fd_filestat_get(struct wasi *wasi, const uint64_t *arguments)
{
    const struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    if (descriptor && descriptor->remote)
        return remote_store(wasi, remote_on(wasi, descriptor, (struct mount_call){MOUNT_STATUS}), arguments[1],
                            WASI_STATUS_SIZE, NEVER);
    return descriptor ? wasi_store_status(wasi, arguments[1], descriptor->node) : WASI_EBADF;
}

static enum wasi_errno resize(struct wasi *wasi, uint64_t fd, uint64_t size, bool only_grow)
{
    struct descriptor *descriptor = wasi_descriptor(wasi, fd);
    if (!descriptor || !descriptor->writable)
        return WASI_EBADF;
    size = only_grow ? larger(size, size_of(wasi, descriptor)) : size;
    if (descriptor->remote)
        return remote_on(wasi, descriptor, (struct mount_call){MOUNT_RESIZE, .numbers = {size}}).status;
    if (descriptor->node->kind != NODE_FILE)
        return WASI_EINVAL;
    wasi_stamp(wasi);
    return tree_resize(wasi->tree, descriptor->node, size);
}

static enum wasi_errno fd_filestat_set_size(struct wasi *wasi, const uint64_t *arguments)
{
    return resize(wasi, arguments[0], arguments[1], false);
}

static enum wasi_errno fd_allocate(struct wasi *wasi, const uint64_t *arguments)
{
    return resize(wasi, arguments[0], add_saturating(arguments[1], arguments[2]), true);
}

static enum wasi_errno fd_filestat_set_times(struct wasi *wasi, const uint64_t *arguments)
{
    struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    if (descriptor && descriptor->remote)
        return remote_on(wasi, descriptor,
                         (struct mount_call){MOUNT_SET_TIMES, .numbers = {arguments[1], arguments[2], arguments[3]}})
            .status;
    return descriptor ? wasi_set_times(wasi, descriptor->node, &arguments[1]) : WASI_EBADF;
}

static enum wasi_errno fd_prestat_get(struct wasi *wasi, const uint64_t *arguments)
{
    const struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    if (!descriptor || !descriptor->preopen)
        return WASI_EBADF;
    return wasi_store(wasi, arguments[1], (uint64_t)strlen(descriptor->preopen) << 32, 8);
}

static enum wasi_errno fd_prestat_dir_name(struct wasi *wasi, const uint64_t *arguments)
{
    const struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    if (!descriptor || !descriptor->preopen)
        return WASI_EBADF;
    struct slice name = slice_first(slice_of(descriptor->preopen), arguments[2]);
    char *bytes = wasi_memory(wasi, arguments[1], name.length);
    if (!bytes)
        return WASI_EFAULT;
    memcpy(bytes, name.data, name.length);
    return WASI_OK;
}

/* The last entry may be cut short; a full buffer tells the guest to ask again. */
static enum wasi_errno fd_readdir(struct wasi *wasi, const uint64_t *arguments)
{
    const struct descriptor *descriptor = wasi_descriptor(wasi, arguments[0]);
    size_t room = arguments[2];
    char *bytes = wasi_memory(wasi, arguments[1], room);
    if (!descriptor)
        return WASI_EBADF;
    if (descriptor->remote)
        return remote_store(
            wasi, remote_on(wasi, descriptor, (struct mount_call){MOUNT_LIST, .numbers = {arguments[3], room}}),
            arguments[1], room, arguments[4]);
    if (descriptor->node->kind != NODE_FOLDER)
        return WASI_ENOTDIR;
    if (!bytes)
        return WASI_EFAULT;

    size_t used = 0;
    for (struct tree_entry *entry = tree_list_from(descriptor->node, arguments[3]); entry && used < room;
         entry = entry->next) {
        const uint64_t header[] = {entry->cookie, entry->node->inode,
                                   entry->name.length | (uint64_t)wasi_type_of(entry->node) << 32};
        const struct slice parts[] = {{(const char *)header, DIRENT_SIZE}, entry->name};
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            size_t count = smaller(parts[i].length, room - used);
            memcpy(bytes + used, parts[i].data, count);
            used += count;
        }
    }
    return wasi_store(wasi, arguments[4], used, 4);
}

const struct wasi_call wasi_descriptor_calls[] = {
    {"fd_advise", "iIIi", only_check_open},
    {"fd_allocate", "iII", fd_allocate},
    {"fd_close", "i", fd_close},
    {"fd_datasync", "i", only_check_open},
    {"fd_fdstat_get", "ii", fd_fdstat_get},
    {"fd_fdstat_set_flags", "ii", fd_fdstat_set_flags},
    {"fd_filestat_get", "ii", fd_filestat_get},
    {"fd_filestat_set_size", "iI", fd_filestat_set_size},
    {"fd_filestat_set_times", "iIIi", fd_filestat_set_times},
    {"fd_pread", "iiiIi", fd_pread},
    {"fd_prestat_dir_name", "iii", fd_prestat_dir_name},
    {"fd_prestat_get", "ii", fd_prestat_get},
    {"fd_pwrite", "iiiIi", fd_pwrite},
    {"fd_read", "iiii", fd_read},
    {"fd_readdir", "iiiIi", fd_readdir},
    {"fd_renumber", "ii", fd_renumber},
    {"fd_seek", "iIii", fd_seek},
    {"fd_sync", "i", only_check_open},
    {"fd_tell", "ii", fd_tell},
    {"fd_write", "iiii", fd_write},
    {0},
};
