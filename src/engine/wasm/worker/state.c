/* A state is the memory's size and the unread input, then records, each a number that gives its kind and then
 * its fields. */
#include "engine/wasm/worker/state.h"

#include "engine/wasm/worker/remote.h"
#include "engine/wasm/worker/scratch.h"

/* A run changes a few bytes in each of many pages, so they are compared in smaller pieces. */
#define BLOCK_SIZE 256
#define MAX_RUN (64 * MEGABYTE)

/* Nodes are numbered from 1 as they come. */
enum record {
    RECORD_MEMORY,     /* offset, bytes */
    RECORD_PAUSE,      /* struct seam_past; no descriptor is open but those that follow */
    RECORD_NODE,       /* kind, inode, times of access and change, author, contents */
    RECORD_NAME,       /* the node's number, the cookie, author, path */
    RECORD_DESCRIPTOR, /* its number, offset, flags, access, whether preopened, the node's number or 0, the mount and
                          the type there or 0, and the path of what has no number */
};

struct sending {
    struct wasi *wasi;
    bool is_copy;
    uint64_t node_count;
    char path[MAX_PATH_LENGTH];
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

/* A task must tell its top level's files from those that were given. To a copy they are all old. */
static uint64_t author_of(const struct sending *sending, uint64_t call)
{
    return sending->is_copy ? AUTHOR_CALLER : call;
}

static void send_node(struct sending *sending, struct node *node)
{
    if (node->ordinal)
        return;
    struct seam *seam = sending->wasi->seam;
    node->ordinal = ++sending->node_count;
    send_numbers(seam,
                 (uint64_t[]){RECORD_NODE, node->kind, node->inode, node->accessed, node->modified,
                              author_of(sending, node->call)},
                 6);
    send_bytes(seam, node->kind == NODE_FOLDER ? (struct slice){0} : node_contents(node));
}

/* Puts the entry's name and a slash after the prefix. Returns the length without the slash, or 0 if it is too long. */
static size_t extend_path(struct sending *sending, size_t prefix_length, const struct tree_entry *entry)
{
    size_t length = prefix_length + entry->name.length;
    if (length >= sizeof sending->path)
        return 0;
    memcpy(sending->path + prefix_length, entry->name.data, entry->name.length);
    sending->path[length] = '/';
    return length;
}

/* The length of a path bounds the depth. */
static bool send_folder(struct sending *sending, const struct node *folder, size_t prefix_length)
{
    struct seam *seam = sending->wasi->seam;
    for (const struct tree_entry *entry = folder->first; entry && !seam->ending; entry = entry->next) {
        struct node *node = entry->node;
        size_t length = extend_path(sending, prefix_length, entry);
        if (length == 0)
            return false;
        if (!node->shared && !node->mount) {
            send_node(sending, node);
            send_numbers(seam, (uint64_t[]){RECORD_NAME, node->ordinal, entry->cookie, author_of(sending, entry->call)},
                         4);
            send_bytes(seam, (struct slice){sending->path, length});
        }
        if (!node->shared && !send_folder(sending, node, length + 1))
            return false;
    }
    return true;
}

/* The length of the path to a node of the system, or 0. A copy may have another system, with more packages. */
static size_t find_shared(struct sending *sending, const struct node *folder, size_t prefix_length,
                          const struct node *wanted)
{
    for (const struct tree_entry *entry = folder->first; entry; entry = entry->next) {
        size_t length = entry->node->shared ? extend_path(sending, prefix_length, entry) : 0;
        if (length && entry->node != wanted)
            length = find_shared(sending, entry->node, length + 1, wanted);
        if (length)
            return length;
    }
    return 0;
}

static void send_descriptor(struct sending *sending, size_t fd)
{
    struct wasi *wasi = sending->wasi;
    const struct descriptor *open = &wasi->descriptors[fd];
    struct slice path = open->remote ? buffer_slice(&open->path) : slice_of("/");
    if (open->node->shared)
        path = (struct slice){sending->path, find_shared(sending, wasi->tree->root, 0, open->node)};
    else if (open->node != wasi->tree->root)
        send_node(sending, open->node);
    const uint64_t numbers[] = {RECORD_DESCRIPTOR,     fd,
                                open->offset,          open->flags,
                                open->readable,        open->writable,
                                open->preopen != NULL, open->node->ordinal,
                                open->mount,           open->remote ? open->remote_type : 0};
    send_numbers(wasi->seam, numbers, COUNT_OF(numbers));
    send_bytes(wasi->seam, path);
}

static struct slice unread_input(struct wasi *wasi)
{
    const struct descriptor *input = wasi_descriptor(wasi, 0);
    bool is_open = input && input->node->kind == NODE_STDIN;
    return is_open ? slice_after(wasi->standard_input, input->offset) : (struct slice){0};
}

enum wasi_errno state_export(struct wasi *wasi, enum state_purpose purpose)
{
    struct memory *memory = wasi->memory;
    const struct seam_past *past = &wasi->seam->past;
    bool is_copy = purpose == STATE_FOR_COPY;
    send_numbers(wasi->seam, &(uint64_t){memory->size}, 1);
    send_bytes(wasi->seam, is_copy ? (struct slice){0} : unread_input(wasi));
    if (is_copy)
        send_numbers(wasi->seam, (uint64_t[]){RECORD_PAUSE, past->elapsed, past->cpu, past->draws, past->paused_at}, 5);
    if (!dirty_pages_visit(&memory->dirty, memory->base, memory->image.length, send_changes, wasi))
        send_changes(wasi, 0, memory->image.length);
    send_changes(wasi, memory->image.length, memory->size - memory->image.length);

    for (struct node *node = wasi->tree->nodes; node; node = node->next)
        node->ordinal = 0;
    struct sending sending = {wasi, is_copy};
    if (!send_folder(&sending, wasi->tree->root, 0))
        return WASI_ENAMETOOLONG;
    for (size_t fd = 0; fd < wasi->descriptor_count; fd++) {
        const struct node *node = wasi->descriptors[fd].node;
        if (node && (is_copy || (node->kind == NODE_FILE && !node->shared)))
            send_descriptor(&sending, fd);
    }
    return WASI_OK;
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

static bool import_pause(struct wasi *wasi, struct frame *state, const struct buffer *nodes)
{
    struct seam_past *past = &wasi->seam->past;
    past->elapsed = frame_take_number(state);
    past->cpu = frame_take_number(state);
    past->draws = frame_take_number(state);
    past->paused_at = frame_take_number(state);
    if (nodes->length)
        return false;
    wasi_release_all(wasi);
    return true;
}

/* `nodes` is an array of pointers. */
static struct node *numbered(const struct buffer *nodes, uint64_t ordinal)
{
    return ordinal - 1 < nodes->length / sizeof(struct node *) ? ((struct node **)nodes->data)[ordinal - 1] : NULL;
}

static bool import_node(struct tree *tree, struct frame *state, struct buffer *nodes)
{
    uint64_t kind = frame_take_number(state);
    struct node *node = NULL;
    if (kind > NODE_LINK || tree_create_unnamed(tree, (enum node_kind)kind, &node))
        return false;
    node->ordinal = nodes->length / sizeof(struct node *) + 1;
    node->inode = frame_take_number(state);
    node->accessed = frame_take_number(state);
    node->modified = tree->now = frame_take_number(state);
    tree->call = frame_take_number(state) ? AUTHOR_CODE : AUTHOR_CALLER;
    tree->last_inode = larger(tree->last_inode, node->inode);
    buffer_append(nodes, (struct slice){(const char *)&node, sizeof(struct node *)});
    struct slice contents = frame_take_bytes(state);
    if (kind == NODE_LINK && lookup_check(contents))
        return false;
    return !nodes->failed && (kind == NODE_FOLDER || !tree_write(tree, node, 0, contents));
}

/* The folder that is to hold the last name of `path`. Those that stood for mounts were not sent, and are made here. */
static struct node *import_folders(struct tree *tree, struct slice *path)
{
    struct node *folder = tree->root;
    while (slice_has(*path, '/')) {
        struct slice name = slice_split(path, '/');
        const struct tree_entry *entry = tree_find(folder, name);
        if (entry)
            folder = entry->node;
        else if (name.length == 0 || tree_create(tree, folder, name, NODE_FOLDER, &folder))
            return NULL;
        if (folder->shared || folder->kind != NODE_FOLDER)
            return NULL;
    }
    return folder;
}

static bool import_name(struct tree *tree, struct frame *state, const struct buffer *nodes)
{
    struct node *node = numbered(nodes, frame_take_number(state));
    uint64_t cookie = frame_take_number(state);
    uint64_t author = frame_take_number(state) ? AUTHOR_CODE : AUTHOR_CALLER;
    tree->call = AUTHOR_CALLER;
    struct slice name = frame_take_bytes(state);
    struct node *folder = lookup_check(name) ? NULL : import_folders(tree, &name);
    if (!node || !folder || name.length == 0 || (node->kind == NODE_FOLDER && node->names))
        return false;
    struct tree_entry *entry = tree_find(folder, name);
    tree->now = folder->modified;
    tree->call = author;
    if (!entry) {
        /* A listing that is under way goes on from a cookie. */
        folder->last_cookie = larger(folder->last_cookie, cookie - 1);
        return !tree_link(tree, folder, name, node);
    }
    /* Every tree starts with /sandbox and /tmp, which no node of the state is. */
    const struct node *made = entry->node;
    if (folder != tree->root || node->kind != NODE_FOLDER || made->kind != NODE_FOLDER || made->shared ||
        made->ordinal || made->first)
        return false;
    tree_replace(tree, folder, entry, node);
    return true;
}

static bool import_descriptor(struct wasi *wasi, struct frame *state, const struct buffer *nodes)
{
    uint64_t fd = frame_take_number(state);
    struct descriptor open = {.offset = frame_take_number(state)};
    open.flags = (uint16_t)frame_take_number(state);
    open.readable = frame_take_number(state);
    open.writable = frame_take_number(state);
    open.preopen = frame_take_number(state) ? "/" : NULL;
    struct node *node = numbered(nodes, frame_take_number(state));
    open.mount = frame_take_number(state);
    open.remote_type = (enum wasi_file_type)(uint8_t)frame_take_number(state);
    struct slice path = frame_take_bytes(state);
    if (fd >= MAX_DESCRIPTORS)
        return false;
    while (wasi->descriptor_count <= fd)
        wasi->descriptors[wasi->descriptor_count++] = (struct descriptor){0};
    if (wasi->descriptors[fd].node)
        return true;

    struct place place = {node};
    bool is_found =
        node || (!open.remote_type && !lookup(wasi->tree, wasi->tree->root, path, false, &place) && place.node);
    open.node = is_found ? place.node : wasi->tree->root;
    open.remote = is_found ? 0 : REMOTE_LOST;
    open.writable &= open.node->kind != NODE_FILE || !open.node->read_only;
    if (open.mount)
        buffer_append(&open.path, path);
    tree_hold(open.node);
    wasi->descriptors[fd] = open;
    return !open.path.failed;
}

static bool import_record(struct wasi *wasi, struct frame *state, struct buffer *nodes)
{
    switch (frame_take_number(state)) {
    case RECORD_MEMORY:
        return import_memory(wasi, state);
    case RECORD_PAUSE:
        return import_pause(wasi, state, nodes);
    case RECORD_NODE:
        return import_node(wasi->tree, state, nodes);
    case RECORD_NAME:
        return import_name(wasi->tree, state, nodes);
    case RECORD_DESCRIPTOR:
        return import_descriptor(wasi, state, nodes);
    default:
        return false;
    }
}

bool state_import(struct wasi *wasi, struct slice state, struct slice *standard_input)
{
    struct frame rest = {.rest = state};
    SCOPED_BUFFER struct buffer nodes = {0};
    frame_take_number(&rest);
    *standard_input = frame_take_bytes(&rest);
    while (rest.rest.length && !rest.broken)
        if (!import_record(wasi, &rest, &nodes))
            return false;
    wasi->tree->call = AUTHOR_CALLER;
    return !rest.broken;
}
