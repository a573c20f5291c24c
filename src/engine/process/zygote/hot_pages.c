#include "engine/process/zygote/hot_pages.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/wait.h"

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_OF_FILE (UINT64_C(1) << 61)
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)
#define LARGEST_MAPPING GIGABYTE
#define LONGEST_RANGE 64
/* At a fault in a file, the kernel also maps the rest of this block. Asking for each page would cost more than that. */
#define FAULT_AROUND (64 * KILOBYTE)
#define PAGES_BETWEEN_CHECKS 64

struct range {
    uintptr_t start;
    uint32_t pages;
    int advice;
};

static int advice_for(uint64_t entry, bool is_writable)
{
    if (!(entry & PAGE_PRESENT))
        return 0;
    if (entry & PAGE_OF_FILE)
        return MADV_POPULATE_READ;
    return is_writable && entry & PAGE_EXCLUSIVE ? MADV_POPULATE_WRITE : 0;
}

static void scan(int page_map, uintptr_t start, uintptr_t end, bool is_writable, struct buffer *ranges)
{
    size_t page = (size_t)getpagesize();
    uint64_t entries[512];
    struct range range = {0};
    uintptr_t mapped_until = 0;
    for (size_t i = 0, at = start; at <= end; i++, at += page) {
        if (i % COUNT_OF(entries) == 0 &&
            pread(page_map, entries, sizeof entries, (off_t)(at / page * sizeof *entries)) != sizeof entries)
            return;
        int advice = at < end ? advice_for(entries[i % COUNT_OF(entries)], is_writable) : 0;
        if (advice == MADV_POPULATE_READ && at < mapped_until)
            advice = 0;
        else if (advice == MADV_POPULATE_READ)
            mapped_until = at - at % FAULT_AROUND + FAULT_AROUND;
        if (advice != range.advice || range.pages == LONGEST_RANGE) {
            if (range.advice)
                buffer_append(ranges, (struct slice){(const char *)&range, sizeof range});
            range = (struct range){at, 0, advice};
        }
        range.pages++;
    }
}

void hot_pages_find(struct buffer *ranges)
{
    struct error ignored;
    SCOPED_BUFFER struct buffer maps = {0};
    SCOPED_FD int page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (page_map < 0 || !file_read("/proc/self/maps", MEGABYTE, -1, &maps, &ignored) || !maps.data)
        return;
    /* A line starts START-END rwxp. */
    for (struct slice rest = buffer_slice(&maps); rest.data && rest.length;) {
        char *at = (char *)slice_split(&rest, '\n').data;
        uintptr_t start = strtoull(at, &at, 16);
        uintptr_t end = strtoull(at + 1, &at, 16);
        if (at[1] == 'r' && at[4] == 'p' && end - start <= LARGEST_MAPPING)
            scan(page_map, start, end, at[2] == 'w', ranges);
    }
}

void hot_pages_load(struct slice ranges, int stop)
{
    struct range range;
    for (size_t pages = 0; ranges.length >= sizeof range; ranges = slice_after(ranges, sizeof range)) {
        memcpy(&range, ranges.data, sizeof range);
        if ((pages += range.pages) >= PAGES_BETWEEN_CHECKS) {
            pages = 0;
            if (wait_is_cancelled(stop))
                return;
        }
        /* A range that only the rehearsal had is refused, which is harmless. */
        void *start = (void *)range.start; /* NOLINT(performance-no-int-to-ptr) */
        madvise(start, range.pages * (size_t)getpagesize(), range.advice);
    }
}
