/* Finds the pages of a private file mapping that may differ from the file.
 *
 * The kernel is asked, never the guest: a write replaces a file page by an anonymous one, so every page that
 * is in memory or in swap and is not a file page counts as written. */
#pragma once

#include <stddef.h>

#include "base/scope.h"

enum dirty_method {
    DIRTY_BY_SCAN,     /* PAGEMAP_SCAN, from Linux 6.7 */
    DIRTY_BY_PAGE_MAP, /* reading /proc/self/pagemap */
    DIRTY_UNKNOWN,
};

struct dirty_pages {
    enum dirty_method method;
    int page_map;
    size_t page_size;
};

/* Chooses the first method, from `best` on, that finds a page written for the purpose. */
struct dirty_pages dirty_pages_open(enum dirty_method best);

typedef void dirty_visitor(void *context, size_t offset, size_t length);

/* Visits each written range of the `size` bytes at `base`. False if some may have been missed. */
MUST_CHECK bool dirty_pages_visit(const struct dirty_pages *pages, const char *base, size_t size, dirty_visitor *visit,
                                  void *context);
