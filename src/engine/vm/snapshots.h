/* A machine that has booted and has a sandbox waiting, saved. One is made, once, for each language, set of packages and
 * size. None has ever seen a guest's code. */
#pragma once

#include "engine/engine.h"
#include "engine/vm/monitor.h"

struct snapshot_order {
    const char *libexec;
    struct hardware hardware; /* but for its packages */
    enum language language;
    unsigned libraries;
    const char *site; /* the folder of a set of packages, or NULL */
    bool allow_weaker;
    uint64_t timeout; /* of the run that it is made for */
};

/* Its files are sealed copies in memory, since QEMU opens even a private mapping's file for writing. */
struct snapshot {
    struct hardware hardware;
    struct buffer folder;
    struct buffer packages;
    int memory;
    int state;
};

/* Sets the folder that the snapshot is stored in, whose name is the digest of all that it depends on. */
void snapshot_name(const struct snapshot_order *order, struct buffer *folder);

/* Boots the machine that a snapshot is taken of, until its sandbox waits for code. Close the monitor either way. */
MUST_CHECK bool snapshot_boot(struct monitor *monitor, const struct snapshot_order *order,
                              const struct hardware *hardware, int memory, struct wait wait, struct error *error);

/* Makes it first, if it is not stored. Close it either way. */
MUST_CHECK bool snapshot_open(struct snapshot *snapshot, const struct snapshot_order *order, int cancel,
                              struct error *error);
void snapshot_close(struct snapshot *snapshot);
