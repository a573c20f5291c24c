#include "engine/wasm/worker/dirty_pages.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "confine/page_scan.h"

#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_PRESENT (UINT64_C(1) << 63)

static bool visit_by_scan(int page_map, const char *base, size_t size, dirty_visitor *visit, void *context)
{
    struct page_scan_region regions[256];
    struct page_scan scan = {
        .size = sizeof scan,
        .start = (uintptr_t)base,
        .end = (uintptr_t)base + size,
        .regions = (uintptr_t)regions,
        .region_count = COUNT_OF(regions),
        .inverted = PAGE_SCAN_FILE,
        .all_of = PAGE_SCAN_FILE,
        .any_of = PAGE_SCAN_PRESENT | PAGE_SCAN_SWAPPED,
        .reported = PAGE_SCAN_PRESENT,
    };
    while (scan.start < scan.end) {
        int count = ioctl(page_map, PAGE_SCAN_REQUEST, &scan);
        if (count < 0 || scan.walk_end <= scan.start)
            return false;
        for (int i = 0; i < count; i++)
            visit(context, regions[i].start - (uintptr_t)base, regions[i].end - regions[i].start);
        scan.start = scan.walk_end;
    }
    return true;
}

static bool visit_by_page_map(const struct dirty_pages *pages, const char *base, size_t size, dirty_visitor *visit,
                              void *context)
{
    uint64_t entries[2048];
    size_t total = size / pages->page_size;
    for (size_t first = 0; first < total; first += COUNT_OF(entries)) {
        size_t count = smaller(COUNT_OF(entries), total - first);
        off_t position = (off_t)(((uintptr_t)base / pages->page_size + first) * sizeof entries[0]);
        if (pread(pages->page_map, entries, count * sizeof entries[0], position) !=
            (ssize_t)(count * sizeof entries[0]))
            return false;
        for (size_t i = 0; i < count; i++)
            if (entries[i] & ENTRY_SWAPPED || (entries[i] & (ENTRY_PRESENT | ENTRY_FILE)) == ENTRY_PRESENT)
                visit(context, (first + i) * pages->page_size, pages->page_size);
    }
    return true;
}

bool dirty_pages_visit(const struct dirty_pages *pages, const char *base, size_t size, dirty_visitor *visit,
                       void *context)
{
    if (pages->method == DIRTY_BY_SCAN)
        return visit_by_scan(pages->page_map, base, size, visit, context);
    return pages->method == DIRTY_BY_PAGE_MAP && visit_by_page_map(pages, base, size, visit, context);
}

static void add_length(void *total, size_t offset, size_t length)
{
    (void)offset;
    *(size_t *)total += length;
}

static bool finds_a_write(const struct dirty_pages *pages)
{
    char *page = mmap(NULL, pages->page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return false;
    *(volatile char *)page = 1;
    size_t found = 0;
    bool works = dirty_pages_visit(pages, page, pages->page_size, add_length, &found) && found == pages->page_size;
    munmap(page, pages->page_size);
    return works;
}

struct dirty_pages dirty_pages_open(enum dirty_method best)
{
    struct dirty_pages pages = {best, open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC), (size_t)getpagesize()};
    while (pages.method != DIRTY_UNKNOWN && !finds_a_write(&pages))
        pages.method++;
    if (pages.method == DIRTY_UNKNOWN)
        close_fd(&pages.page_map);
    return pages;
}
