/* An engine's sandbox that is kept between calls. On wasm each live sandbox has its own. On process, a live sandbox
 * shares one with its copies and snapshots, and they take turns. */
#pragma once

#include <pthread.h>

#include "broker/mount_server.h"
#include "supervisor/spec.h"

struct residence {
    pthread_mutex_t turn; /* held for each call and control request; it guards all but `residents` */
    atomic_size_t residents;
    const struct engine *engine;
    struct container *container; /* NULL before the first call, and once destroyed */
    struct hold hold;
    struct mount_usage mount_usage;
    struct mount_server mounts;
    uint64_t last_number;  /* given to a copy, or to a folder of packages */
    struct buffer leavers; /* the numbers of copies that were freed during another's call */
    bool has_started;
    bool was_not_seen_to_go;
};

/* One call's place in a residence. */
struct stay {
    struct residence *residence;
    uint64_t idle_timeout;
    uint64_t copy;
    struct slice state;   /* to start from, on a first call */
    struct slice members; /* more of the job, each after a comma */
};

/* With one resident. NULL without memory. */
MUST_CHECK struct residence *residence_make(const struct engine *engine, const struct spec *spec,
                                            struct open_files *open_files);

/* Destroys the sandbox, with every copy in it. True on evidence that it is gone. */
bool residence_destroy(struct residence *residence);

/* Ends a copy in the middle of its call, and spares the others if the init can. True as above. */
bool residence_abandon(struct residence *residence, uint64_t copy);

/* Gives back the turn. */
void residence_let_go(struct residence *residence);

/* Ends one resident's copy, and frees the residence after the last. The caller does not hold the turn. */
bool residence_leave(struct residence *residence, uint64_t copy, bool is_there);

/* Appends the control request's answer, or for CONTROL_EXPORT the state, of `most` bytes at most. `*status` is its
 * errno. False if the sandbox has gone. */
MUST_CHECK bool residence_send(struct residence *residence, const struct control *control, uint64_t most,
                               struct buffer *answer, int *status, struct error *error);
