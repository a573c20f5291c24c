#include "engine/wasm/worker/remote.h"

static void join(struct buffer *path, const struct place *place)
{
    for (size_t i = 0; place && i < COUNT_OF(place->beyond); i++)
        buffer_append(path, place->beyond[i]);
}

struct mount_reply remote_at(struct wasi *wasi, const struct place *place, const struct place *to,
                             struct mount_call call)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer other = {0};
    join(&path, place);
    join(&other, to);
    if (path.failed || other.failed || (to && (!to->mount || !place->mount)))
        return (struct mount_reply){to ? WASI_EXDEV : WASI_ENOMEM};
    call.handle = place->mount;
    call.path = buffer_slice(&path);
    call.data = to ? buffer_slice(&other) : call.data;
    call.numbers[0] = to ? to->mount : call.numbers[0];
    return seam_call_mount(wasi->seam, &call);
}

struct mount_reply remote_on(struct wasi *wasi, const struct descriptor *descriptor, struct mount_call call)
{
    call.handle = descriptor->remote;
    return seam_call_mount(wasi->seam, &call);
}

void remote_remember(struct descriptor *opened, const struct descriptor *start, const struct place *place)
{
    opened->mount = start->remote ? start->mount : place->mount;
    if (start->remote) {
        buffer_append(&opened->path, buffer_slice(&start->path));
        buffer_append_byte(&opened->path, '/');
    }
    join(&opened->path, place);
    if (opened->path.failed || opened->path.length >= MAX_PATH_LENGTH) {
        opened->mount = 0;
        buffer_free(&opened->path);
    }
}

void remote_reopen(struct wasi *wasi)
{
    for (size_t fd = 0; fd < wasi->descriptor_count; fd++) {
        struct descriptor *open = &wasi->descriptors[fd];
        if (open->remote != REMOTE_LOST || !open->mount)
            continue;
        uint64_t flags = open->remote_type == WASI_TYPE_FOLDER ? WASI_OPEN_FOLDER : 0;
        struct mount_call call = {MOUNT_OPEN, open->mount, {flags, open->writable, true}, buffer_slice(&open->path)};
        struct mount_reply reply = seam_call_mount(wasi->seam, &call);
        open->remote = reply.status ? REMOTE_LOST : reply.number;
    }
}

enum wasi_errno remote_store(struct wasi *wasi, struct mount_reply reply, uint64_t address, uint64_t room,
                             uint64_t count_address)
{
    struct slice data = slice_first(reply.data, room);
    char *bytes = wasi_memory(wasi, address, data.length);
    if (reply.status || !bytes)
        return reply.status ? reply.status : WASI_EFAULT;
    memcpy(bytes, data.data, data.length);
    return count_address == NEVER ? WASI_OK : wasi_store(wasi, count_address, data.length, 4);
}

enum wasi_errno remote_transfer(struct wasi *wasi, const struct descriptor *descriptor, bool writing, uint64_t *offset,
                                char *bytes, size_t *count)
{
    size_t done = 0;
    for (bool more = true; more && done < *count;) {
        size_t size = smaller(*count - done, MAX_MOUNT_TRANSFER);
        struct mount_call call = {MOUNT_READ, .numbers = {*offset, size}};
        if (writing)
            call = (struct mount_call){MOUNT_WRITE,
                                       .numbers = {descriptor->flags & WASI_FLAG_APPEND ? MOUNT_APPEND : *offset},
                                       .data = {bytes + done, size}};
        struct mount_reply reply = remote_on(wasi, descriptor, call);
        if (reply.status && done == 0)
            return reply.status;
        if (reply.status)
            break;
        size_t moved = writing ? size : smaller(size, reply.data.length);
        if (!writing)
            memcpy(bytes + done, reply.data.data, moved);
        *offset = writing ? reply.number : *offset + moved;
        done += moved;
        more = moved == size;
    }
    *count = done;
    return WASI_OK;
}
