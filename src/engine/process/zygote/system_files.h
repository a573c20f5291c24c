/* Made-up versions of /proc's system-wide files, which tell of the sandbox and not of the host. A /proc that shows only
 * processes has no place to mount them, so preload/preload.c leads programs to them. */
#pragma once

#include <stdint.h>

#include "base/scope.h"

/* About what the kernel spends on a file, so that empty ones are bounded too. */
#define INODE_CHARGE KILOBYTE

enum usage_file {
    USAGE_MEMINFO,
    USAGE_STAT,
    USAGE_UPTIME,
    USAGE_FILE_COUNT,
};

/* The files that change. */
struct usage {
    int files[USAGE_FILE_COUNT];
    int memory;          /* the folder that shared memory is kept in, or -1 if a cgroup counts that */
    unsigned processors; /* 0 in a sandbox that has no such files */
    uint64_t busy;       /* in hundredths of a second; neither ever goes back */
    uint64_t idle;
};

/* Adds the library, and the files that never change, to a root that is being built. These set errno on failure. */
MUST_CHECK bool system_files_add(int root);

/* In a sandbox's own mount namespace. The files are empty until the first update. */
MUST_CHECK bool usage_open(struct usage *usage, bool has_cgroup);

/* What that folder holds, whether or not any process maps it. */
uint64_t usage_shared_memory(const struct usage *usage);

/* `cpu` is the time used over the sandbox's life. */
void usage_update(struct usage *usage, uint64_t ram, uint64_t memory, uint64_t cpu);
