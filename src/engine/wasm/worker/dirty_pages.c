#include "engine/wasm/worker/dirty_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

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

/* Zero if it is not known. */
static uint64_t count_faults(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (uint64_t)usage.ru_minflt + (uint64_t)usage.ru_majflt : 0;
}

struct walker {
    struct dirty_pages *pages;
    dirty_visitor *visit;
    void *context;
};

static void remember(void *context, size_t offset, size_t length)
{
    const struct walker *walker = context;
    size_t index = walker->pages->walk.count++;
    if (index < MOST_REMEMBERED_RANGES) {
        walker->pages->walk.ranges[index].offset = offset;
        walker->pages->walk.ranges[index].length = length;
    }
    walker->visit(walker->context, offset, length);
}

void dirty_pages_forget(struct dirty_pages *pages)
{
    pages->walk.base = NULL;
}

bool dirty_pages_visit(struct dirty_pages *pages, const char *base, size_t size, dirty_visitor *visit, void *context)
{
    uint64_t faults = pages->counts_faults ? count_faults() : 0;
    if (faults && faults == pages->walk.faults && base == pages->walk.base && size == pages->walk.size) {
        for (size_t i = 0; i < pages->walk.count; i++)
            visit(context, pages->walk.ranges[i].offset, pages->walk.ranges[i].length);
        return true;
    }
    struct walker walker = {pages, visit, context};
    pages->walk.count = 0;
    bool is_whole = pages->method == DIRTY_BY_SCAN
                        ? visit_by_scan(pages->page_map, base, size, remember, &walker)
                        : pages->method == DIRTY_BY_PAGE_MAP && visit_by_page_map(pages, base, size, remember, &walker);
    pages->walk.base = is_whole && pages->walk.count <= MOST_REMEMBERED_RANGES ? base : NULL;
    pages->walk.size = size;
    pages->walk.faults = faults;
    return is_whole;
}

static void add_length(void *total, size_t offset, size_t length)
{
    (void)offset;
    *(size_t *)total += length;
}

static bool finds_a_write(struct dirty_pages *pages)
{
    char *page = mmap(NULL, pages->page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return false;
    uint64_t faults = count_faults();
    *(volatile char *)page = 1;
    pages->counts_faults = faults && count_faults() > faults;
    size_t found = 0;
    bool works = dirty_pages_visit(pages, page, pages->page_size, add_length, &found) && found == pages->page_size;
    munmap(page, pages->page_size);
    dirty_pages_forget(pages);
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
