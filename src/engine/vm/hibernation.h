/* A live machine in a file, for a persistent sandbox that is paused: a head, and then QEMU's migration stream with all
 * its memory. Only a QEMU that is confined like the one that wrote the stream reads it. */
#pragma once

#include "engine/vm/spares.h"

struct hibernation {
    uint64_t memory;
    uint64_t libraries;
    uint64_t calls;
    struct digest hardware; /* it goes on only with the same QEMU, processor and disks */
};

/* For a machine whose streams have been closed. It can then only be destroyed. */
MUST_CHECK bool hibernation_write(struct monitor *monitor, struct spare_pool *pool, struct hibernation head, int file,
                                  struct error *error);

MUST_CHECK bool hibernation_read_head(int file, struct hibernation *head, struct error *error);

/* After the head. Close the monitor either way. */
MUST_CHECK bool hibernation_wake(struct monitor *monitor, struct spare_pool *pool, const struct hibernation *head,
                                 int file, bool allow_weaker, int cancel, struct error *error);
