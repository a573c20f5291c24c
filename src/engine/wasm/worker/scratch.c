#include "engine/wasm/worker/scratch.h"

#include "engine/wasm/worker/lookup.h"

static const struct {
    const char *path;
    enum node_kind kind;
} devices[] = {
    {"dev/null", NODE_NULL},     {"dev/urandom", NODE_RANDOM}, {"dev/stdin", NODE_STDIN},
    {"dev/stdout", NODE_STDOUT}, {"dev/stderr", NODE_STDERR},  {"dev/cloche", NODE_CHANNEL},
};

bool scratch_add_pack(struct tree *system, struct slice pack)
{
    /* The paths and sizes come first, so that reading them touches few pages. */
    struct frame contents = {.rest = pack};
    struct frame index = {.rest = pack.length ? frame_take_bytes(&contents) : pack};
    while (index.rest.length) {
        struct slice path = frame_take_bytes(&index);
        uint64_t size = frame_take_number(&index);
        if (index.broken || size > contents.rest.length)
            return false;
        struct node *node = NULL;
        enum wasi_errno status = tree_create_path(system, system->root, path, NODE_FILE, &node);
        if (status == WASI_OK) {
            node->data = (char *)contents.rest.data;
            node->size = size;
        } else if (status != WASI_EEXIST && status != WASI_ENOTDIR) {
            return false;
        }
        contents.rest = slice_after(contents.rest, size);
    }
    return !contents.broken;
}

bool scratch_build_system(struct tree *system, struct slice pack, struct error *error)
{
    struct node *node = NULL;
    if (!tree_init(system, true))
        return fail_no_memory(error);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (tree_create_path(system, system->root, slice_of(devices[i].path), devices[i].kind, &node))
            return fail_no_memory(error);
    return scratch_add_pack(system, pack) || fail(error, ERROR_UNAVAILABLE, "the guest's library is damaged");
}

bool scratch_open(struct tree *tree, const struct tree *system)
{
    if (!tree_init(tree, false))
        return false;
    for (const struct tree_entry *entry = system->root->first; entry; entry = entry->next)
        if (tree_link(tree, tree->root, entry->name, entry->node))
            return false;
    struct node *node = NULL;
    return !tree_create(tree, tree->root, slice_of("sandbox"), NODE_FOLDER, &node) &&
           !tree_create(tree, tree->root, slice_of("tmp"), NODE_FOLDER, &node);
}

struct node *scratch_node(const struct tree *tree, const char *path)
{
    struct place place;
    return lookup(tree, tree->root, slice_of(path), false, &place) ? NULL : place.node;
}

bool scratch_fill(struct tree *tree, struct slice files)
{
    struct node *folder = scratch_node(tree, "/sandbox");
    for (struct frame list = {.rest = files}; list.rest.length;) {
        struct slice name = frame_take_bytes(&list);
        struct slice contents = frame_take_bytes(&list);
        struct node *node = NULL;
        if (list.broken || tree_create_path(tree, folder, name, NODE_FILE, &node) ||
            tree_write(tree, node, 0, contents))
            return false;
    }
    return true;
}

/* A folder on the way to a mount still shows the rest of any mount that it is in. */
static bool descend(struct tree *tree, struct node **folder, struct slice name)
{
    struct node *above = *folder;
    struct tree_entry *entry = tree_find(above, name);
    if (entry && entry->node->kind != NODE_FOLDER) {
        tree_unlink(tree, above, entry);
        entry = NULL;
    }
    if (entry)
        *folder = entry->node;
    else if (tree_create(tree, above, name, NODE_FOLDER, folder))
        return false;
    if ((*folder)->shared || (*folder)->mount || !above->mount)
        return !(*folder)->shared;
    (*folder)->mount = above->mount;
    return !tree_write(tree, *folder, 0, node_contents(above)) && !tree_write(tree, *folder, (*folder)->size, name) &&
           !tree_write(tree, *folder, (*folder)->size, slice_of("/"));
}

bool scratch_mount(struct tree *tree, struct slice mounts)
{
    struct frame list = {.rest = mounts};
    for (uint64_t handle = 1; list.rest.length && !list.broken; handle++) {
        struct node *folder = tree->root;
        for (struct slice path = slice_after(frame_take_bytes(&list), 1); path.length;)
            if (!descend(tree, &folder, slice_split(&path, '/')))
                return false;
        folder->mount = handle;
        if (tree_resize(tree, folder, 0))
            return false;
    }
    return !list.broken;
}

struct delivery {
    struct channel *channel; /* NULL while only measuring */
    char path[MAX_PATH_LENGTH];
    uint64_t size;
    uint64_t count;
    uint64_t limit;
    uint64_t call;
};

static bool deliver_file(struct delivery *delivery, const struct node *file, size_t path_length)
{
    delivery->size += file->size + path_length;
    if (++delivery->count > MAX_FILES_COUNT || delivery->size > delivery->limit)
        return false;
    if (!delivery->channel)
        return true;
    struct buffer *out = &delivery->channel->out;
    size_t mark = frame_begin(out, FRAME_FILE);
    frame_put_bytes(out, (struct slice){delivery->path, path_length});
    frame_put_bytes(out, node_contents(file));
    frame_end(out, mark);
    return channel_unsent(delivery->channel) < MEGABYTE || channel_flush(delivery->channel);
}

/* The length of a path bounds the depth. All that is in a folder is new if the folder's name is. */
static bool deliver(struct delivery *delivery, const struct node *folder, size_t prefix_length, bool is_all_new)
{
    for (const struct tree_entry *entry = folder->first; entry; entry = entry->next) {
        size_t length = prefix_length + entry->name.length;
        if (length >= sizeof delivery->path)
            return false;
        memcpy(delivery->path + prefix_length, entry->name.data, entry->name.length);
        delivery->path[length] = '/';
        bool is_new = is_all_new || entry->call == delivery->call;
        if (entry->node->kind == NODE_FOLDER && !deliver(delivery, entry->node, length + 1, is_new))
            return false;
        is_new |= entry->node->call == delivery->call;
        if (entry->node->kind == NODE_FILE && is_new && !deliver_file(delivery, entry->node, length))
            return false;
    }
    return true;
}

bool scratch_send_output(const struct tree *tree, struct channel *channel)
{
    const struct node *folder = scratch_node(tree, "/sandbox/output");
    if (!folder || folder->kind != NODE_FOLDER)
        return true;
    /* Links and long paths would otherwise give more than the scratch space holds. */
    uint64_t limit = smaller(tree->limit, MAX_FILES_SIZE);
    bool is_all_new = tree_find(folder->parent, slice_of("output"))->call == tree->call;
    return deliver(&(struct delivery){.limit = limit, .call = tree->call}, folder, 0, is_all_new) &&
           deliver(&(struct delivery){channel, .limit = limit, .call = tree->call}, folder, 0, is_all_new);
}
