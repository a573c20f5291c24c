/* Finds the pages of a private file mapping that may differ from the file.
 *
 * The kernel is asked, never the guest: a write replaces a file page by an anonymous one, so every page that
 * is in memory or in swap and is not a file page counts as written. That replacement is a page fault, also when the
 * kernel does the writing. So if the process has had no fault since the last walk, the walk's answer still holds. */
#pragma once

#include <stddef.h>

#include "base/scope.h"

enum dirty_method {
    DIRTY_BY_SCAN,     /* PAGEMAP_SCAN, from Linux 6.7 */
    DIRTY_BY_PAGE_MAP, /* reading /proc/self/pagemap */
    DIRTY_UNKNOWN,
};

#define MOST_REMEMBERED_RANGES 1024

struct dirty_pages {
    enum dirty_method method;
    int page_map;
    size_t page_size;
    bool counts_faults; /* the kernel has been seen to */
    struct {
        const char *base; /* NULL if there is nothing to go by */
        size_t size;
        uint64_t faults; /* before it began */
        size_t count;
        struct {
            size_t offset;
            size_t length;
        } ranges[MOST_REMEMBERED_RANGES];
    } walk;
};

/* Chooses the first method, from `best` on, that finds a page written for the purpose. */
struct dirty_pages dirty_pages_open(enum dirty_method best);

/* After dropping pages, so that they are not visited, and so mapped, again. */
void dirty_pages_forget(struct dirty_pages *pages);

typedef void dirty_visitor(void *context, size_t offset, size_t length);

/* Visits each written range of the `size` bytes at `base`, and perhaps some that have since been dropped. False if
 * some may have been missed. */
MUST_CHECK bool dirty_pages_visit(struct dirty_pages *pages, const char *base, size_t size, dirty_visitor *visit,
                                  void *context);
