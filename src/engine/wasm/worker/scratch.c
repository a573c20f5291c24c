#include "engine/wasm/worker/scratch.h"

#include "engine/wasm/worker/lookup.h"
#include "wire/delivery.h"

static const char *const aliases[][2] = WORKING_FOLDER_ALIASES;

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

static bool build_aliases(struct tree *system)
{
    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        struct node *node = NULL;
        if (tree_create(system, system->root, slice_of(aliases[i][0]), NODE_FOLDER, &node) ||
            tree_create(system, node, slice_of(aliases[i][1]), NODE_LINK, &node))
            return false;
        node->data = (char *)"/sandbox";
        node->size = strlen(node->data);
    }
    return true;
}

static bool holds_alias(struct slice name)
{
    bool holds = false;
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        holds |= slice_is(name, aliases[i][0]);
    return holds;
}

bool scratch_build_system(struct tree *system, struct slice pack, struct error *error)
{
    struct node *node = NULL;
    if (!tree_init(system, true))
        return fail_no_memory(error);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (tree_create_path(system, system->root, slice_of(devices[i].path), devices[i].kind, &node))
            return fail_no_memory(error);
    if (!scratch_add_pack(system, pack))
        return fail(error, ERROR_UNAVAILABLE, "the guest's library is damaged");
    return build_aliases(system) || fail_no_memory(error);
}

bool scratch_open(struct tree *tree, const struct tree *system)
{
    if (!tree_init(tree, false))
        return false;
    for (const struct tree_entry *entry = system->root->first; entry; entry = entry->next)
        if (!holds_alias(entry->name) && tree_link(tree, tree->root, entry->name, entry->node))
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

/* A mount may have been given the alias's folder, or made one of that name on its way. */
static bool add_alias(struct tree *tree, const struct tree_entry *shared)
{
    const struct tree_entry *taken = tree_find(tree->root, shared->name);
    if (!taken)
        return !tree_link(tree, tree->root, shared->name, shared->node);
    struct node *folder = taken->node;
    if (folder->mount || folder->shared || folder->kind != NODE_FOLDER)
        return true;
    folder->read_only = true;
    const struct tree_entry *link = shared->node->first;
    if (!(taken = tree_find(folder, link->name)))
        return !tree_link(tree, folder, link->name, link->node);
    /* What was saved beside a mount there would be lost. */
    taken->node->read_only = true;
    return true;
}

bool scratch_add_aliases(struct tree *tree, const struct tree *system)
{
    bool done = true;
    for (size_t i = 0; done && i < COUNT_OF(aliases); i++)
        done = add_alias(tree, tree_find(system->root, slice_of(aliases[i][0])));
    return done;
}

void scratch_mark_given(struct tree *tree, enum returns returns)
{
    tree->call = returns == RETURNS_TASK_CHANGES ? AUTHOR_TASK : AUTHOR_CODE;
}

struct search {
    struct delivery delivery;
    uint64_t call;
    const struct node *output;
    bool is_in_output;
    char path[MAX_PATH_LENGTH];
};

/* The length of a path bounds the depth. All that is in a folder is new if the folder's name is. */
static void find_files(struct search *search, const struct node *folder, size_t prefix_length, bool is_all_new)
{
    for (const struct tree_entry *entry = folder->first; entry; entry = entry->next) {
        const struct node *node = entry->node;
        size_t length = prefix_length + entry->name.length;
        if (!search->is_in_output && (node == search->output || delivery_ignores(entry->name)))
            continue;
        if (length >= sizeof search->path) {
            delivery_add_unlisted(&search->delivery, search->is_in_output, node->kind == NODE_FILE ? node->size : 0);
            continue;
        }
        memcpy(search->path + prefix_length, entry->name.data, entry->name.length);
        search->path[length] = '/';
        bool is_new = is_all_new || entry->call == search->call;
        if (node->kind == NODE_FOLDER)
            find_files(search, node, length + 1, is_new);
        else if (node->kind == NODE_FILE && (is_new || node->call == search->call))
            delivery_add(&search->delivery, search->is_in_output, (struct slice){search->path, length}, node->size,
                         node);
    }
}

static bool read_found(const struct found_file *file, struct buffer *out)
{
    frame_put_bytes(out, node_contents(file->source));
    return true;
}

bool scratch_send_files(const struct tree *tree, bool is_live, enum returns returns, struct channel *channel)
{
    const struct node *folder = tree_find(tree->root, slice_of("sandbox"))->node;
    const struct tree_entry *output = tree_find(folder, slice_of("output"));
    struct search search = {.call = tree->call, .is_in_output = true};
    if (output && output->node->kind == NODE_FOLDER)
        find_files(&search, search.output = output->node, 0, !is_live || output->call == tree->call);
    search.is_in_output = false;
    if (returns != RETURNS_OUTPUT)
        find_files(&search, folder, 0, false);
    return delivery_send(&search.delivery, tree->limit, read_found, channel);
}
