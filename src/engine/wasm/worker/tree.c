#include "engine/wasm/worker/tree.h"

#include <search.h>

/* About what each costs the worker, so that empty files cannot get around the limit. */
#define NODE_CHARGE 192
#define ENTRY_CHARGE 96
#define FIRST_SHARED_INODE (UINT64_C(1) << 40)

static bool charge(struct tree *tree, uint64_t bytes)
{
    /* What is freed may stay in the heap as holes, which a guest could lay out so that nothing fits in them. */
    uint64_t heap_growth = (uintptr_t)sbrk(0) - smaller((uintptr_t)sbrk(0), tree->heap_start);
    if (bytes > tree->limit - smaller(tree->used, tree->limit) ||
        heap_growth / 2 > add_saturating(tree->limit, 16 * MEGABYTE))
        return false;
    tree->used += bytes;
    tree->most_used = larger(tree->most_used, tree->used);
    return true;
}

static int compare_entries(const void *a, const void *b)
{
    return slice_compare(((const struct tree_entry *)a)->name, ((const struct tree_entry *)b)->name);
}

static struct node *make_node(struct tree *tree, enum node_kind kind)
{
    struct node *node = malloc(sizeof *node);
    if (!node)
        return NULL;
    *node = (struct node){
        .kind = kind,
        .read_only = tree->shared,
        .shared = tree->shared,
        .inode = ++tree->last_inode,
        .accessed = tree->now,
        .modified = tree->now,
        .next = tree->nodes,
    };
    if (tree->nodes)
        tree->nodes->previous = node;
    tree->nodes = node;
    return node;
}

static void free_contents(struct node *node)
{
    tdestroy(node->index, free);
    if (!node->shared)
        free(node->data);
    free(node);
}

static void free_if_unused(struct tree *tree, struct node *node)
{
    if (node->names || node->opens)
        return;
    if (node->next)
        node->next->previous = node->previous;
    *(node->previous ? &node->previous->next : &tree->nodes) = node->next;
    tree->used -= NODE_CHARGE + node->size;
    free_contents(node);
}

bool tree_init(struct tree *tree, bool shared)
{
    *tree = (struct tree){.shared = shared,
                          .limit = UINT64_MAX,
                          .heap_start = (uintptr_t)sbrk(0),
                          .last_inode = shared ? FIRST_SHARED_INODE : 0};
    tree->root = make_node(tree, NODE_FOLDER);
    if (!tree->root)
        return false;
    tree->root->read_only = true;
    tree->root->names = 1;
    return true;
}

/* By the list, since a guest can make the tree deeper than any stack. */
void tree_destroy(struct tree *tree)
{
    for (struct node *node = tree->nodes, *next = NULL; node; node = next) {
        next = node->next;
        free_contents(node);
    }
    *tree = (struct tree){0};
}

struct tree_entry *tree_find(const struct node *folder, struct slice name)
{
    void *found = tfind(&(struct tree_entry){.name = name}, &folder->index, compare_entries);
    return found ? *(struct tree_entry **)found : NULL;
}

struct tree_entry *tree_list_from(struct node *folder, uint64_t cookie)
{
    struct tree_entry *entry = folder->cursor && folder->cursor->cookie <= cookie ? folder->cursor : folder->first;
    while (entry && entry->cookie <= cookie)
        entry = entry->next;
    if (!folder->shared)
        folder->cursor = entry ? entry->previous : folder->last;
    return entry;
}

static void add_name(const struct tree *tree, struct node *folder, struct node *node)
{
    folder->modified = tree->now;
    if (node->shared == tree->shared) {
        node->names++;
        node->parent = node->kind == NODE_FOLDER ? folder : NULL;
    }
}

static void drop_name(struct tree *tree, struct node *node)
{
    if (--node->names == 0)
        node->parent = NULL;
    free_if_unused(tree, node);
}

enum wasi_errno tree_link(struct tree *tree, struct node *folder, struct slice name, struct node *node)
{
    if (!charge(tree, ENTRY_CHARGE + name.length))
        return WASI_ENOSPC;
    struct tree_entry *entry = malloc(sizeof *entry + name.length);
    if (entry && name.data) {
        memcpy(entry + 1, name.data, name.length);
        *entry = (struct tree_entry){
            {(char *)(entry + 1), name.length}, node, ++folder->last_cookie, tree->call, folder->last};
    }
    if (!entry || !name.data || !tsearch(entry, &folder->index, compare_entries)) {
        tree->used -= ENTRY_CHARGE + name.length;
        free(entry);
        return WASI_ENOMEM;
    }
    *(folder->last ? &folder->last->next : &folder->first) = entry;
    folder->last = entry;
    add_name(tree, folder, node);
    return WASI_OK;
}

enum wasi_errno tree_create_unnamed(struct tree *tree, enum node_kind kind, struct node **node)
{
    if (!charge(tree, NODE_CHARGE))
        return WASI_ENOSPC;
    *node = make_node(tree, kind);
    if (!*node)
        tree->used -= NODE_CHARGE;
    return *node ? WASI_OK : WASI_ENOMEM;
}

enum wasi_errno tree_create(struct tree *tree, struct node *folder, struct slice name, enum node_kind kind,
                            struct node **node)
{
    struct node *made = NULL;
    enum wasi_errno status = tree_create_unnamed(tree, kind, &made);
    if (status)
        return status;
    status = tree_link(tree, folder, name, made);
    if (status)
        free_if_unused(tree, made);
    else
        *node = made;
    return status;
}

enum wasi_errno tree_create_path(struct tree *tree, struct node *folder, struct slice path, enum node_kind kind,
                                 struct node **node)
{
    for (;;) {
        struct slice name = slice_split(&path, '/');
        struct tree_entry *entry = tree_find(folder, name);
        if (path.length == 0)
            return entry ? WASI_EEXIST : tree_create(tree, folder, name, kind, node);
        enum wasi_errno status = entry ? WASI_OK : tree_create(tree, folder, name, NODE_FOLDER, &folder);
        if (status)
            return status;
        folder = entry ? entry->node : folder;
        if (folder->kind != NODE_FOLDER)
            return WASI_ENOTDIR;
    }
}

void tree_unlink(struct tree *tree, struct node *folder, struct tree_entry *entry)
{
    struct node *node = entry->node;
    tdelete(entry, &folder->index, compare_entries);
    *(entry->previous ? &entry->previous->next : &folder->first) = entry->next;
    *(entry->next ? &entry->next->previous : &folder->last) = entry->previous;
    if (folder->cursor == entry)
        folder->cursor = entry->previous;
    folder->modified = tree->now;
    tree->used -= ENTRY_CHARGE + entry->name.length;
    free(entry);
    drop_name(tree, node);
}

void tree_replace(struct tree *tree, struct node *folder, struct tree_entry *entry, struct node *node)
{
    struct node *replaced = entry->node;
    entry->node = node;
    entry->call = tree->call;
    add_name(tree, folder, node);
    drop_name(tree, replaced);
}

void tree_hold(struct node *node)
{
    if (!node->shared)
        node->opens++;
}

void tree_release(struct tree *tree, struct node *node)
{
    if (node->shared)
        return;
    node->opens--;
    free_if_unused(tree, node);
}

/* Leaves new bytes unset. */
static enum wasi_errno set_size(struct tree *tree, struct node *node, uint64_t size)
{
    if (size > node->size && !charge(tree, size - node->size))
        return WASI_ENOSPC;
    if (size < node->size)
        tree->used -= node->size - size;

    if (size > node->capacity || size < node->size) {
        size_t capacity = size > node->size ? larger(size, node->capacity + node->capacity / 4) : size;
        /* A mapping that shrank in place would keep a whole page for a byte. */
        bool moves = size < node->size && size < LARGE_FILE_SIZE && node->capacity >= LARGE_FILE_SIZE;
        char *data = realloc(moves ? NULL : node->data, capacity ? capacity : 1);
        if (data && moves) {
            memcpy(data, node->data, size);
            free(node->data);
        }
        if (!data && size > node->size) {
            tree->used -= size - node->size;
            return WASI_ENOMEM;
        }
        if (data) {
            node->data = data;
            node->capacity = capacity;
        }
    }
    node->size = size;
    node->call = tree->call;
    return WASI_OK;
}

enum wasi_errno tree_resize(struct tree *tree, struct node *node, uint64_t size)
{
    size_t before = node->size;
    enum wasi_errno status = set_size(tree, node, size);
    if (status)
        return status;
    if (size > before)
        memset(node->data + before, 0, size - before);
    node->modified = tree->now;
    return WASI_OK;
}

enum wasi_errno tree_write(struct tree *tree, struct node *node, uint64_t offset, struct slice bytes)
{
    if (bytes.length == 0)
        return WASI_OK;
    size_t before = node->size;
    enum wasi_errno status = set_size(tree, node, larger(before, add_saturating(offset, bytes.length)));
    if (status)
        return status;
    if (offset > before)
        memset(node->data + before, 0, offset - before);
    memcpy(node->data + offset, bytes.data, bytes.length);
    node->modified = tree->now;
    return WASI_OK;
}

enum wasi_errno tree_take_contents(struct tree *tree, struct node *node, struct buffer *contents)
{
    if (contents->length > node->size && !charge(tree, contents->length - node->size))
        return WASI_ENOSPC;
    if (contents->length < node->size)
        tree->used -= node->size - contents->length;
    /* Only its size is charged for. */
    char *fitted = contents->length ? realloc(contents->data, contents->length) : NULL;
    free(node->data);
    node->data = fitted ? fitted : contents->data;
    node->size = node->capacity = contents->length;
    node->call = tree->call;
    node->modified = tree->now;
    *contents = (struct buffer){0};
    return WASI_OK;
}
