/* A state is the memory's size and the unread input, then records, each a number that gives its kind and then
 * its fields. */
#include "engine/wasm/worker/state.h"

#include "engine/wasm/worker/scratch.h"

/* A run changes a few bytes in each of many pages, so they are compared in smaller pieces. */
#define BLOCK_SIZE 256
#define MAX_RUN (64 * MEGABYTE)

enum record {
    RECORD_MEMORY,     /* offset, bytes */
    RECORD_NODE,       /* kind, time of change, path, contents */
    RECORD_DESCRIPTOR, /* its number, offset, flags and access; it is open on the last node */
};

static void send_numbers(struct seam *seam, const uint64_t *numbers, size_t count)
{
    seam_send(seam, FRAME_STATE, (struct slice){(const char *)numbers, count * sizeof *numbers});
}

static void send_bytes(struct seam *seam, struct slice bytes)
{
    uint32_t length = (uint32_t)bytes.length;
    seam_send(seam, FRAME_STATE, (struct slice){(const char *)&length, sizeof length});
    seam_send(seam, FRAME_STATE, bytes);
}

static void send_changes(void *context, size_t offset, size_t length)
{
    static const char zeros[BLOCK_SIZE];
    const struct wasi *wasi = context;
    const struct memory *memory = wasi->memory;
    size_t start = offset;
    for (size_t at = offset; at <= offset + length; at += BLOCK_SIZE) {
        bool is_changed =
            at < offset + length &&
            memcmp(memory->base + at, at < memory->image.length ? memory->image.data + at : zeros, BLOCK_SIZE) != 0;
        if (is_changed && at - start < MAX_RUN)
            continue;
        if (at > start) {
            send_numbers(wasi->seam, (uint64_t[]){RECORD_MEMORY, start}, 2);
            send_bytes(wasi->seam, (struct slice){memory->base + start, at - start});
        }
        start = is_changed ? at : at + BLOCK_SIZE;
    }
}

static void send_node(struct wasi *wasi, const struct node *node, struct slice path)
{
    send_numbers(wasi->seam, (uint64_t[]){RECORD_NODE, node->kind, node->modified}, 3);
    send_bytes(wasi->seam, path);
    send_bytes(wasi->seam, node->kind == NODE_FOLDER ? (struct slice){0} : node_contents(node));
    for (size_t fd = 0; node->opens && node->kind == NODE_FILE && fd < wasi->descriptor_count; fd++) {
        const struct descriptor *open = &wasi->descriptors[fd];
        if (open->node == node)
            send_numbers(wasi->seam,
                         (uint64_t[]){RECORD_DESCRIPTOR, fd, open->offset, open->flags, open->readable, open->writable},
                         6);
    }
}

/* The length of a path bounds the depth. */
static bool send_folder(struct wasi *wasi, const struct node *folder, char *path, size_t prefix_length)
{
    for (const struct tree_entry *entry = folder->first; entry && !wasi->seam->ending; entry = entry->next) {
        const struct node *node = entry->node;
        size_t length = prefix_length + entry->name.length;
        if (length >= MAX_PATH_LENGTH)
            return false;
        memcpy(path + prefix_length, entry->name.data, entry->name.length);
        path[length] = '/';
        if (!node->shared && !node->mount)
            send_node(wasi, node, (struct slice){path, length});
        if (!node->shared && !send_folder(wasi, node, path, length + 1))
            return false;
    }
    return true;
}

enum wasi_errno state_export(struct wasi *wasi)
{
    const struct memory *memory = wasi->memory;
    send_numbers(wasi->seam, &(uint64_t){memory->size}, 1);
    send_bytes(wasi->seam, wasi->standard_input);
    if (!dirty_pages_visit(&memory->dirty, memory->base, memory->image.length, send_changes, wasi))
        send_changes(wasi, 0, memory->image.length);
    send_changes(wasi, memory->image.length, memory->size - memory->image.length);
    char path[MAX_PATH_LENGTH];
    return send_folder(wasi, wasi->tree->root, path, 0) ? WASI_OK : WASI_ENAMETOOLONG;
}

uint64_t state_memory_size(struct slice state)
{
    return frame_take_number(&(struct frame){.rest = state});
}

static bool import_memory(struct wasi *wasi, struct frame *state)
{
    uint64_t offset = frame_take_number(state);
    struct slice bytes = frame_take_bytes(state);
    char *place = wasi_memory(wasi, offset, bytes.length);
    if (place)
        memcpy(place, bytes.data, bytes.length);
    return place;
}

static bool import_node(struct wasi *wasi, struct frame *state, struct node **node)
{
    uint64_t kind = frame_take_number(state);
    wasi->tree->now = frame_take_number(state);
    struct slice path = frame_take_bytes(state);
    struct slice contents = frame_take_bytes(state);
    struct slice rest = path;
    const struct tree_entry *top = tree_find(wasi->tree->root, slice_split(&rest, '/'));
    if (kind > NODE_LINK || path.length == 0 || path.length >= MAX_PATH_LENGTH || (top && top->node->shared))
        return false;
    *node = NULL;
    enum wasi_errno status = tree_create_path(wasi->tree, wasi->tree->root, path, (enum node_kind)kind, node);
    return kind == NODE_FOLDER ? !status || status == WASI_EEXIST
                               : !status && !tree_write(wasi->tree, *node, 0, contents);
}

static bool import_descriptor(struct wasi *wasi, struct frame *state, struct node *node)
{
    uint64_t fd = frame_take_number(state);
    struct descriptor descriptor = {node, frame_take_number(state)};
    descriptor.flags = (uint16_t)frame_take_number(state);
    descriptor.readable = frame_take_number(state);
    descriptor.writable = frame_take_number(state);
    if (!node || node->kind != NODE_FILE || fd >= MAX_DESCRIPTORS)
        return false;
    while (wasi->descriptor_count <= fd)
        wasi->descriptors[wasi->descriptor_count++] = (struct descriptor){0};
    if (!wasi->descriptors[fd].node) {
        tree_hold(node);
        wasi->descriptors[fd] = descriptor;
    }
    return true;
}

bool state_import(struct wasi *wasi, struct slice state, struct slice *standard_input)
{
    struct frame rest = {.rest = state};
    struct node *node = NULL;
    frame_take_number(&rest);
    *standard_input = frame_take_bytes(&rest);
    bool sound = true;
    while (sound && rest.rest.length && !rest.broken) {
        uint64_t record = frame_take_number(&rest);
        if (record == RECORD_MEMORY)
            sound = import_memory(wasi, &rest);
        else if (record == RECORD_NODE)
            sound = import_node(wasi, &rest, &node);
        else
            sound = record == RECORD_DESCRIPTOR && import_descriptor(wasi, &rest, node);
    }
    return sound && !rest.broken;
}
