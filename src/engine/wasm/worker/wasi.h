/* WASI preview 1, served from the worker's own memory: a tree, a seam, and nothing of the host's.
 *
 * Every argument is the guest's word. wasi_memory() is the only way from a guest's address to a pointer. */
#pragma once

#include "engine/wasm/worker/memory.h"
#include "engine/wasm/worker/seam.h"
#include "engine/wasm/worker/tree.h"

#define MAX_DESCRIPTORS 1024
#define GUEST_CHANNEL_FD 6

struct descriptor {
    struct node *node; /* NULL when closed */
    uint64_t offset;
    uint16_t flags;
    bool readable;
    bool writable;
    const char *preopen;
    uint64_t remote; /* if not 0, the broker's handle of what is open, and `node` is only the root */
    enum wasi_file_type remote_type;
    /* In a live sandbox, the mount and the path there by which a copy opens it again. */
    uint64_t mount;
    struct buffer path;
};

struct wasi {
    struct memory *memory;
    struct seam *seam;
    struct tree *tree;
    struct slice standard_input;
    struct slice arguments; /* series of fields */
    struct slice environment;
    size_t descriptor_count; /* those past it are closed, whatever they hold */
    struct descriptor descriptors[MAX_DESCRIPTORS];
};

/* The arguments are zero-extended. */
typedef enum wasi_errno wasi_handler(struct wasi *wasi, const uint64_t *arguments);

struct wasi_call {
    const char *name;
    const char *parameters; /* "i" for an i32, "I" for an i64 */
    wasi_handler *handler;
};

/* Each table ends in a zeroed row. A name that starts with "cloche_" is imported from "cloche", not from WASI. */
extern const struct wasi_call wasi_process_calls[];
extern const struct wasi_call wasi_descriptor_calls[];
extern const struct wasi_call wasi_path_calls[];

/* Opens the first descriptors. A runner keeps its own working folder and is given the root. A plain
 * module has none, so its relative paths start at /sandbox. */
void wasi_open(struct wasi *wasi, bool has_runner);

/* Opens those of the three standard streams that are closed, and rewinds the input: each call has its own. */
void wasi_open_streams(struct wasi *wasi);

/* These close one descriptor, or all, without telling the broker. */
void wasi_release(struct wasi *wasi, struct descriptor *descriptor);
void wasi_release_all(struct wasi *wasi);

/* NULL unless all `length` bytes are in the guest's memory. The pointer need not be aligned. */
char *wasi_memory(const struct wasi *wasi, uint64_t address, uint64_t length);

/* Stores a little-endian number of `size` bytes. */
MUST_CHECK enum wasi_errno wasi_store(const struct wasi *wasi, uint64_t address, uint64_t value, size_t size);

static inline uint64_t wasi_load(const char *bytes, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, bytes, size);
    return value;
}

/* NULL unless `fd` is open. */
struct descriptor *wasi_descriptor(struct wasi *wasi, uint64_t fd);

/* The lowest closed descriptor, or MAX_DESCRIPTORS. */
size_t wasi_free_descriptor(struct wasi *wasi);

/* Standard input is a read-only file, as after `< FILE`. */
static inline struct slice wasi_contents(const struct wasi *wasi, const struct node *node)
{
    return node->kind == NODE_STDIN ? wasi->standard_input : node_contents(node);
}

enum wasi_file_type wasi_type_of(const struct node *node);
MUST_CHECK enum wasi_errno wasi_store_status(const struct wasi *wasi, uint64_t address, const struct node *node);
MUST_CHECK enum wasi_errno wasi_set_times(struct wasi *wasi, struct node *node, const uint64_t *times_and_flags);

/* As a guest's unlink or rmdir, and its rename, of what is there. */
struct place;
MUST_CHECK enum wasi_errno wasi_remove(struct wasi *wasi, const struct place *place, bool as_folder);
MUST_CHECK enum wasi_errno wasi_rename(struct wasi *wasi, const struct place *from, const struct place *to);

/* Has the tree give the present time to what changes next. */
void wasi_stamp(struct wasi *wasi);
