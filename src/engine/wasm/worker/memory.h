/* The one linear memory of a worker, which each of its instances uses in turn.
 *
 *     | guard | image, copy-on-write | grown, anonymous | inaccessible, to 4 GB | guard |
 *
 * Page faults are nearly the whole cost of a fresh instance. So a reset copies the image back over the pages
 * that were written, and keeps them mapped: the next run, which writes much the same pages, faults on none. */
#pragma once

#include "base/error.h"
#include "engine/wasm/worker/dirty_pages.h"

#define WASM_PAGE_SIZE (64 * KILOBYTE)
#define MEMORY_RESERVATION (4 * GIGABYTE)
#define MEMORY_GUARD (32 * MEGABYTE)

struct memory {
    char *base;
    size_t size;  /* what the instance may address */
    size_t limit; /* on memory_used() */
    bool refused; /* a growth was refused for the limit */
    struct slice image;
    struct dirty_pages dirty;
    size_t idle_compares;
};

/* `image_path` may be NULL, for a memory that starts as zeros. */
MUST_CHECK bool memory_open(struct memory *memory, const char *image_path, enum dirty_method best, struct error *error);

/* False if the limit or the kernel refuses. */
MUST_CHECK bool memory_grow(struct memory *memory, size_t size);

/* What the instance has on top of the warm interpreter. Memory never shrinks, so this is its peak. */
uint64_t memory_used(const struct memory *memory);

/* Returns every byte to the image and drops the rest. After a failure the memory must not be used again. */
MUST_CHECK bool memory_reset(struct memory *memory);

/* Maps a whole file of the installation read-only. If `fd` is not NULL, it gets the open file. */
MUST_CHECK bool map_installed_file(const char *path, struct slice *contents, int *fd, struct error *error);
