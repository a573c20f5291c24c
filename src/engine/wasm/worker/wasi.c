#include "engine/wasm/worker/wasi.h"

#include "engine/wasm/worker/scratch.h"

static void open_at(struct wasi *wasi, size_t fd, const char *path, struct descriptor descriptor)
{
    descriptor.node = scratch_node(wasi->tree, path);
    tree_hold(descriptor.node);
    wasi->descriptors[fd] = descriptor;
}

void wasi_open_streams(struct wasi *wasi)
{
    static const char *const paths[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    for (size_t fd = 0; fd < COUNT_OF(paths); fd++)
        if (!wasi->descriptors[fd].node)
            open_at(wasi, fd, paths[fd], (struct descriptor){.readable = fd == 0, .writable = fd > 0});
    for (size_t fd = 0; fd < wasi->descriptor_count; fd++)
        if (wasi->descriptors[fd].node && wasi->descriptors[fd].node->kind == NODE_STDIN)
            wasi->descriptors[fd].offset = 0;
}

void wasi_open(struct wasi *wasi, bool has_runner)
{
    wasi->descriptor_count = GUEST_CHANNEL_FD + 1;
    memset(wasi->descriptors, 0, wasi->descriptor_count * sizeof wasi->descriptors[0]);
    wasi_open_streams(wasi);
    open_at(wasi, GUEST_CHANNEL_FD, "/dev/cloche", (struct descriptor){.readable = true, .writable = true});
    if (has_runner) {
        open_at(wasi, 3, "/", (struct descriptor){.readable = true, .preopen = "/"});
    } else {
        open_at(wasi, 3, "/sandbox", (struct descriptor){.readable = true, .preopen = "."});
        open_at(wasi, 4, "/sandbox", (struct descriptor){.readable = true, .preopen = "/sandbox"});
        open_at(wasi, 5, "/tmp", (struct descriptor){.readable = true, .preopen = "/tmp"});
    }
}

void wasi_release(struct wasi *wasi, struct descriptor *descriptor)
{
    if (descriptor->node)
        tree_release(wasi->tree, descriptor->node);
    buffer_free(&descriptor->path);
    *descriptor = (struct descriptor){0};
}

void wasi_release_all(struct wasi *wasi)
{
    while (wasi->descriptor_count)
        wasi_release(wasi, &wasi->descriptors[--wasi->descriptor_count]);
}

enum wasi_errno wasi_store(const struct wasi *wasi, uint64_t address, uint64_t value, size_t size)
{
    char *bytes = wasi_memory(wasi, address, size);
    if (!bytes)
        return WASI_EFAULT;
    memcpy(bytes, &value, size);
    return WASI_OK;
}

struct descriptor *wasi_descriptor(struct wasi *wasi, uint64_t fd)
{
    return fd < wasi->descriptor_count && wasi->descriptors[fd].node ? &wasi->descriptors[fd] : NULL;
}

size_t wasi_free_descriptor(struct wasi *wasi)
{
    size_t fd = 0;
    while (fd < wasi->descriptor_count && wasi->descriptors[fd].node)
        fd++;
    if (fd == wasi->descriptor_count && fd < MAX_DESCRIPTORS)
        wasi->descriptors[wasi->descriptor_count++] = (struct descriptor){0};
    return fd;
}

enum wasi_file_type wasi_type_of(const struct node *node)
{
    switch (node->kind) {
    case NODE_FILE:
    case NODE_STDIN:
        return WASI_TYPE_FILE;
    case NODE_FOLDER:
        return WASI_TYPE_FOLDER;
    case NODE_LINK:
        return WASI_TYPE_LINK;
    default:
        /* As a pipe is. A device that cannot seek would pass for a terminal. */
        return WASI_TYPE_UNKNOWN;
    }
}

enum wasi_errno wasi_store_status(const struct wasi *wasi, uint64_t address, const struct node *node)
{
    const uint64_t status[] = {
        1,
        node->inode,
        wasi_type_of(node),
        node->names,
        wasi_contents(wasi, node).length,
        node->accessed,
        node->modified,
        node->modified,
    };
    char *bytes = wasi_memory(wasi, address, sizeof status);
    if (!bytes)
        return WASI_EFAULT;
    memcpy(bytes, status, sizeof status);
    return WASI_OK;
}

void wasi_stamp(struct wasi *wasi)
{
    wasi->tree->now = seam_clock(wasi->seam, SEAM_REALTIME);
}

enum wasi_errno wasi_set_times(struct wasi *wasi, struct node *node, const uint64_t *times_and_flags)
{
    if (node->read_only)
        return WASI_EROFS;
    wasi_stamp(wasi);
    uint64_t flags = times_and_flags[2];
    if (flags & (WASI_TIME_ACCESSED | WASI_TIME_ACCESSED_NOW))
        node->accessed = flags & WASI_TIME_ACCESSED ? times_and_flags[0] : wasi->tree->now;
    if (flags & (WASI_TIME_MODIFIED | WASI_TIME_MODIFIED_NOW))
        node->modified = flags & WASI_TIME_MODIFIED ? times_and_flags[1] : wasi->tree->now;
    return WASI_OK;
}
