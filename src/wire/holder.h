/* The first and the last frame of a sandbox's life, written and read in one place. */
#pragma once

#include "wire/frame.h"

/* FRAME_START. The lists are series of fields: a name and contents for each file, NAME=value for each variable. */
struct launch {
    uint64_t timeout;
    uint64_t cpu;
    uint64_t fuel; /* 0 for no cap */
    uint64_t ram;
    uint64_t disk;
    uint64_t max_processes;
    uint64_t rerun_time; /* if not 0, the top level runs again first, for this long at most, and `timeout` after that */
    bool seeded;
    uint64_t seed;
    struct slice standard_input;
    struct slice files;
    struct slice arguments;
    struct slice environment;
    struct slice module; /* a program of the user's, in place of a runner */
    struct slice entry;  /* the export of `module` to call */
    struct slice mounts; /* the path in the guest of each, shortest first */
    struct slice state;  /* what another sandbox exported, to start from in place of the snapshot */
};

/* FRAME_ENDED. The holder sends it once the sandbox is destroyed. */
struct report {
    enum ending ending;
    uint32_t exit_status;
    uint64_t cpu;
    uint64_t ram;
    uint64_t fuel;
    struct slice detail;
};

void launch_write(struct buffer *out, const struct launch *launch);
MUST_CHECK bool launch_read(struct frame *frame, struct launch *launch);

void report_write(struct buffer *out, const struct report *report);
MUST_CHECK bool report_read(struct frame *frame, struct report *report);
