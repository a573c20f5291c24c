/* What a guest adds to folders of the host's, less what it frees there, where the kernel has no limit to give: writable
 * mounts, and scratch space without namespaces. */
#pragma once

#include <time.h>

#include "engine/process/zygote/init/meter.h"

/* It starts zeroed. */
struct growth {
    struct timespec since;
    uint64_t excused; /* growth that was found to be another program's */
    size_t count;
    struct {
        int folder;
        uint64_t used; /* of its whole file system, at the start */
    } places[MAX_ORDERED_MOUNTS];

    /* What the folders held at first, as far as a short look showed. */
    struct timespec surveyed;
    struct buffer known;
    uint64_t known_size;
};

/* Borrows the descriptor, and notes the sizes of the files there. */
void growth_watch(struct growth *growth, int folder);

/* Counts from now on. */
void growth_restart(struct growth *growth);

/* About the space that the guest's changes take, by a walk of the folders. Counting stops past `limit`. */
uint64_t growth_measure(const struct growth *growth, const struct meter *meter, uint64_t limit);

/* Whether the file systems have grown by more than `limit`, and that measure is over it too. The first is cheap to
 * know, but may be another program's doing. */
bool growth_exceeds(struct growth *growth, const struct meter *meter, uint64_t limit);
