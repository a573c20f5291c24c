#include "engine/process/zygote/heap_holes.h"

#include <dlfcn.h>
#include <malloc.h>

#include "base/scope.h"

#define STEP 16
/* Of CPython's pymalloc. If these are wrong, memory is wasted, up to MOST_FILLED. */
#define POOL_SIZE (16 * KILOBYTE)
#define POOL_HEADER 48
#define LARGEST_OBJECT 512
#define MOST_FILLED (8 * MEGABYTE)
/* Of glibc's malloc: it keeps a list for each size up to the first, and the second is too small to be mapped apart. */
#define LARGEST_LISTED 1032
#define LARGEST_CHUNK (64 * KILOBYTE)

/* Until blocks come in order from the start of a pool, which shows it to be empty. */
static bool fill_pools(void *(*allocate)(size_t), size_t size)
{
    for (size_t filled = 0, in_order = 0; in_order < 3; filled += size) {
        uintptr_t block = (uintptr_t)allocate(size);
        if (!block || filled > MOST_FILLED)
            return false;
        in_order = block % POOL_SIZE == POOL_HEADER + in_order * size ? in_order + 1 : 0;
    }
    return true;
}

void heap_holes_fill_python(void)
{
    void *(*allocate)(size_t) = dlsym(RTLD_DEFAULT, "PyObject_Malloc");
    for (size_t size = STEP; allocate && size <= LARGEST_OBJECT && fill_pools(allocate, size);)
        size += STEP;
}

/* `left` bounds it where malloc() is not glibc's, and all its blocks may lie below `top`. */
static void fill_chunks(size_t size, uintptr_t top, size_t *left)
{
    for (; *left >= size; *left -= size) {
        void *volatile chunk = malloc(size);
        if (!chunk || (uintptr_t)chunk >= top) {
            free(chunk);
            return;
        }
    }
}

void heap_holes_fill_malloc(void)
{
    struct mallinfo2 heap = mallinfo2();
    uintptr_t top = (uintptr_t)sbrk(0) - heap.keepcost;
    size_t left = heap.fordblks + MOST_FILLED;
    for (size_t size = LARGEST_CHUNK; size > LARGEST_LISTED; size /= 2)
        fill_chunks(size, top, &left);
    for (size_t size = LARGEST_LISTED; size > STEP; size -= STEP)
        fill_chunks(size, top, &left);
}
