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
    call.data = buffer_slice(&other);
    call.numbers[0] = to ? to->mount : call.numbers[0];
    return seam_call_mount(wasi->seam, &call);
}

struct mount_reply remote_on(struct wasi *wasi, const struct descriptor *descriptor, struct mount_call call)
{
    call.handle = descriptor->remote;
    return seam_call_mount(wasi->seam, &call);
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
