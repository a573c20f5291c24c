/* A tree of files in the worker's memory: a run's scratch space, or the read-only system that all its runs see.
 * No host path lies behind any of it. */
#pragma once

#include "base/buffer.h"
#include "wire/wasi_abi.h"

#define LARGE_FILE_SIZE (256 * KILOBYTE)

enum node_kind {
    NODE_FILE,
    NODE_FOLDER,
    NODE_LINK,
    NODE_NULL,
    NODE_RANDOM,
    NODE_STDIN,
    NODE_STDOUT,
    NODE_STDERR,
    NODE_CHANNEL,
};

struct tree_entry {
    struct slice name;
    struct node *node;
    uint64_t cookie; /* rises along the list, so a listing can go on after removals */
    uint64_t call;   /* the last that gave this name to a node */
    struct tree_entry *previous;
    struct tree_entry *next;
};

struct node {
    enum node_kind kind;
    bool read_only;
    bool shared; /* it is in the system tree, where no run may change even a count */
    uint64_t inode;
    uint64_t names;
    uint64_t opens;
    uint64_t accessed;
    uint64_t modified;
    uint64_t call;    /* the last that changed its contents */
    uint64_t ordinal; /* its place in the state that last held it, from 1 */

    /* A file's bytes, or a link's target. A shared node borrows them. */
    char *data;
    size_t size;
    size_t capacity;

    /* A folder. `parent` is NULL at the top of a tree and once removed. */
    struct node *parent;
    void *index;
    struct tree_entry *first;
    struct tree_entry *last;
    struct tree_entry *cursor; /* where the latest listing stopped */
    uint64_t last_cookie;
    /* If not 0, the broker's handle of a mount: a name that the folder lacks is looked for there, after the
     * path in `data`. */
    uint64_t mount;

    struct node *previous;
    struct node *next;
};

struct tree {
    struct node *root;
    struct node *nodes;
    bool shared;
    uint64_t last_inode;
    uint64_t used; /* bytes of contents, and a fixed charge for each node and name */
    uint64_t most_used;
    uint64_t limit;
    uintptr_t heap_start;
    uint64_t now;  /* the time given to what changes */
    uint64_t call; /* the same, counted in the calls of a live sandbox */
};

MUST_CHECK bool tree_init(struct tree *tree, bool shared);
void tree_destroy(struct tree *tree);

struct tree_entry *tree_find(const struct node *folder, struct slice name);

/* The first entry whose cookie is past `cookie`, or NULL. */
struct tree_entry *tree_list_from(struct node *folder, uint64_t cookie);

/* These need a `name` that `folder` lacks. Whether the folder is read-only is for the caller to check. */
MUST_CHECK enum wasi_errno tree_create(struct tree *tree, struct node *folder, struct slice name, enum node_kind kind,
                                       struct node **node);
MUST_CHECK enum wasi_errno tree_link(struct tree *tree, struct node *folder, struct slice name, struct node *node);

/* Makes a node with no name, which must then be held. */
MUST_CHECK enum wasi_errno tree_create_unnamed(struct tree *tree, enum node_kind kind, struct node **node);

/* Makes the node at a relative path of plain names, and the folders on the way. */
MUST_CHECK enum wasi_errno tree_create_path(struct tree *tree, struct node *folder, struct slice path,
                                            enum node_kind kind, struct node **node);

/* A node is freed once it has no name and is not open. */
void tree_unlink(struct tree *tree, struct node *folder, struct tree_entry *entry);
void tree_replace(struct tree *tree, struct node *folder, struct tree_entry *entry, struct node *node);
void tree_hold(struct node *node);
void tree_release(struct tree *tree, struct node *node);

MUST_CHECK enum wasi_errno tree_resize(struct tree *tree, struct node *node, uint64_t size);
MUST_CHECK enum wasi_errno tree_write(struct tree *tree, struct node *node, uint64_t offset, struct slice bytes);

/* Replaces a file's contents without a copy, and leaves the buffer empty. */
MUST_CHECK enum wasi_errno tree_take_contents(struct tree *tree, struct node *node, struct buffer *contents);

static inline struct slice node_contents(const struct node *node)
{
    return (struct slice){node->data, node->size};
}
