/* What a guest adds to folders of the host's, less what it frees there, where the kernel has no limit to give: writable
 * mounts, and scratch space without namespaces. It is counted over the sandbox's life, but for its pauses. */
#pragma once

#include <time.h>

#include "engine/process/zygote/init/meter.h"

/* A file that is changed at one moment is stamped with a time between these two. */
struct moment {
    uint64_t coarse;
    uint64_t fine;
};

/* It starts zeroed. */
struct growth {
    uint64_t since;
    uint64_t excused;   /* growth that was found to be another program's */
    uint64_t tolerated; /* if not 0, what was there when the limit was last found to be exceeded */

    /* Another program can hide growth, by freeing space on the same file system. */
    uint64_t churn;     /* by how much the file systems have grown and shrunk since `least` was counted */
    uint64_t least;     /* the growth that was then beyond doubt */
    uint64_t removable; /* the most that the guest can free: what the host has put there. UINT64_MAX if unknown. */

    size_t count;
    struct {
        int folder;
        uint64_t used; /* of its whole file system, at the start, and as that has changed in pauses */
        uint64_t used_at_pause;
        uint64_t used_at_sample;
    } places[MAX_ORDERED_MOUNTS];

    /* What the folders held at first, as far as a short look showed. */
    struct buffer known;
    uint64_t known_size;

    bool is_paused;
    struct moment paused;
    struct buffer pauses; /* those in which a file system changed, in order */
};

/* Borrows the descriptor, and notes the sizes of the files there. A live sandbox can afford a longer look. */
void growth_watch(struct growth *growth, int folder, bool is_live);

/* What is written from one to the other is the host's own doing, unless the pause is cancelled. */
void growth_pause(struct growth *growth);
void growth_resume(struct growth *growth);
void growth_cancel_pause(struct growth *growth);

/* How much the file systems have grown, whoever's doing that is. It is cheap to know. */
uint64_t growth_estimate(const struct growth *growth);

/* About the space that the guest's changes take, by a walk of the folders. Counting stops past `limit`. */
uint64_t growth_measure(const struct growth *growth, const struct meter *meter, uint64_t limit);

/* Whether the file systems have grown by more than `limit`, and that measure is over it too. The first is cheap to
 * know, but may be another program's doing. Or whether the folders are over it, whatever the guest may have freed. */
bool growth_exceeds(struct growth *growth, const struct meter *meter, uint64_t limit);

/* After an excess: what is there now is no excess until it grows. False if it is too much even for that. */
MUST_CHECK bool growth_tolerate(struct growth *growth, const struct meter *meter, uint64_t limit);
