/* The PAGEMAP_SCAN ioctl of Linux 6.7, which Debian 12's headers lack. */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>

struct page_scan_region {
    uint64_t start;
    uint64_t end;
    uint64_t categories;
};

struct page_scan {
    uint64_t size;
    uint64_t flags;
    uint64_t start;
    uint64_t end;
    uint64_t walk_end;
    uint64_t regions;
    uint64_t region_count;
    uint64_t max_pages;
    uint64_t inverted;
    uint64_t all_of;
    uint64_t any_of;
    uint64_t reported;
};

#define PAGE_SCAN_REQUEST _IOWR('f', 16, struct page_scan)
#define PAGE_SCAN_FILE (1U << 2)
#define PAGE_SCAN_PRESENT (1U << 3)
#define PAGE_SCAN_SWAPPED (1U << 4)
