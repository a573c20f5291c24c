/* What a guest adds to folders of the host's, where the kernel has no limit to give: writable mounts, and scratch
 * space without namespaces. */
#pragma once

#include <time.h>

#include "engine/process/nursery/meter.h"

struct growth {
    struct timespec since;
    uint64_t excused; /* growth that was found to be another program's */
    size_t count;
    struct {
        int folder;
        uint64_t used; /* of its whole file system, at the start */
    } places[MAX_ORDERED_MOUNTS];
};

/* Borrows the descriptor. */
void growth_watch(struct growth *growth, int folder);

/* Whether the file systems have grown by more than `limit`, and what has changed in the folders takes that much too.
 * The first is cheap to know, but may be another program's doing. */
bool growth_exceeds(struct growth *growth, const struct meter *meter, uint64_t limit);
