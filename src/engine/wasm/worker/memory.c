#include "engine/wasm/worker/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "wire/protocol.h"

/* A run that wrote more than this is unlike the next, so its pages go back to the kernel. */
#define MOST_KEPT (6 * MEGABYTE)
/* Comparing this many kept pages that were not written again costs about what faulting them back would. */
#define MOST_IDLE_COMPARES 16384
/* Growth past this uses huge pages, which are much cheaper a byte but dear for a small run. */
#define SMALL_GROWTH (4 * MEGABYTE)

bool map_installed_file(const char *path, struct slice *contents, int *fd, struct error *error)
{
    SCOPED_FD int file = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    void *data = MAP_FAILED;
    if (file >= 0 && fstat(file, &status) == 0)
        data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) {
        fail_errno(error, ERROR_UNAVAILABLE, "cannot load %s", path);
        return with_hint(error, "install Cloche again, or run make");
    }
    *contents = (struct slice){data, (size_t)status.st_size};
    if (fd)
        *fd = take_fd(&file);
    return true;
}

static bool map_image(struct memory *memory, const char *path, struct error *error)
{
    SCOPED_FD int file = -1;
    if (!map_installed_file(path, &memory->image, &file, error))
        return false;
    if (memory->image.length % WASM_PAGE_SIZE || memory->image.length > GIGABYTE) {
        fail(error, ERROR_UNAVAILABLE, "%s is damaged", path);
        return with_hint(error, "install Cloche again, or run make clean and then make");
    }
    if (mmap(memory->base, memory->image.length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file, 0) ==
        MAP_FAILED)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot map %s", path);
    return true;
}

bool memory_open(struct memory *memory, const char *image_path, enum dirty_method best, struct error *error)
{
    *memory =
        (struct memory){.limit = MEMORY_RESERVATION, .dirty = dirty_pages_open(image_path ? best : DIRTY_UNKNOWN)};
    char *region = mmap(NULL, MEMORY_GUARD + MEMORY_RESERVATION + MEMORY_GUARD, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (region == MAP_FAILED) {
        fail_errno(error, ERROR_UNAVAILABLE, "cannot reserve address space for a sandbox");
        return with_hint(error, "a worker needs 5 GB of addresses, though not of memory: raise ulimit -v");
    }
    memory->base = region + MEMORY_GUARD;
    if (image_path && !map_image(memory, image_path, error))
        return false;
    size_t small = memory->image.length + SMALL_GROWTH;
    madvise(memory->base + small, MEMORY_RESERVATION - small, MADV_HUGEPAGE);
    return true;
}

/* The image ends in spare heap, which is the run's to use and so counts against it. */
static uint64_t used_at(const struct memory *memory, size_t size)
{
    size_t warm = memory->image.length - smaller(memory->image.length, GUEST_SPARE_HEAP);
    return size - smaller(size, warm);
}

uint64_t memory_used(const struct memory *memory)
{
    return used_at(memory, memory->size);
}

bool memory_grow(struct memory *memory, size_t size)
{
    size_t mapped = larger(memory->size, memory->image.length);
    if (size > mapped) {
        if (size > MEMORY_RESERVATION || used_at(memory, size) > memory->limit) {
            memory->refused = true;
            return false;
        }
        if (mprotect(memory->base + mapped, size - mapped, PROT_READ | PROT_WRITE) != 0)
            return false;
    }
    memory->size = size;
    return true;
}

struct sweep {
    struct memory *memory;
    bool drop_idle;
    size_t changed;
    size_t idle;
};

static void restore(void *context, size_t offset, size_t length)
{
    struct sweep *sweep = context;
    size_t page_size = sweep->memory->dirty.page_size;
    for (size_t end = offset + length; offset < end; offset += page_size) {
        char *page = sweep->memory->base + offset;
        const char *original = sweep->memory->image.data + offset;
        if (sweep->changed > MOST_KEPT) {
            sweep->changed += page_size;
        } else if (memcmp(page, original, page_size) != 0) {
            memcpy(page, original, page_size);
            sweep->changed += page_size;
        } else if (sweep->drop_idle) {
            madvise(page, page_size, MADV_DONTNEED);
        } else {
            sweep->idle++;
        }
    }
}

bool memory_reset(struct memory *memory)
{
    size_t image_size = memory->image.length;
    size_t grown = larger(memory->size, image_size) - image_size;
    struct sweep sweep = {.memory = memory, .drop_idle = memory->idle_compares > MOST_IDLE_COMPARES};
    bool restored = dirty_pages_visit(&memory->dirty, memory->base, image_size, restore, &sweep) &&
                    sweep.changed + sweep.idle * memory->dirty.page_size <= MOST_KEPT;

    memory->idle_compares = sweep.drop_idle ? 0 : memory->idle_compares + sweep.idle;
    if (sweep.drop_idle || !restored)
        dirty_pages_forget(&memory->dirty);
    memory->size = 0;
    memory->refused = false;
    if (!restored && madvise(memory->base, image_size, MADV_DONTNEED) != 0)
        return false;
    return grown == 0 || (madvise(memory->base + image_size, grown, MADV_DONTNEED) == 0 &&
                          mprotect(memory->base + image_size, grown, PROT_NONE) == 0);
}
