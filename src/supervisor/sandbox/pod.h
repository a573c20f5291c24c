/* An engine's container, with the server of its mounts. A one-shot attempt has one for itself, and so has a live
 * sandbox, except that an engine which copies by forking keeps the copies in the same pod.
 *
 * Only one thread at a time may use the container's main link: see ACCESS_RUNNER in operation.h. */
#pragma once

#include <pthread.h>

#include "broker/mount_server.h"
#include "supervisor/spec.h"

struct pod {
    const struct engine *engine;
    struct mount_server mounts;
    pthread_mutex_t lock;                /* held to open a stream, and to destroy the container */
    struct container *_Atomic container; /* NULL before the first call, and once destroyed */
    struct hold hold;
    atomic_size_t references;
    atomic_size_t members; /* the sandboxes that have a copy in it */
    uint64_t last_number;  /* given to a copy, or to a folder of packages */
    struct buffer dropped; /* the numbers of copies that were freed during another's call, and are still to go */
    struct buffer abandoned_files; /* the operations of those that were freed while open, on the main link */
    bool has_started;
    atomic_bool was_not_seen_to_go;

    pthread_mutex_t copying; /* guards `changes` */
    struct mount_changes changes;
    bool is_hibernated;                /* so nothing more can be asked of it */
    atomic_bool has_run_between_calls; /* so there may be changes that no operation will bring back */
};

/* With one member and one reference. NULL without memory. */
MUST_CHECK struct pod *pod_make(const struct engine *engine, struct mount_server mounts);
void pod_release(struct pod *pod);

/* Destroys the container, with every copy in it. True on evidence that it is gone. */
bool pod_destroy(struct pod *pod);

/* Returns a socket, or -1. Any thread may call it. */
MUST_CHECK int pod_open_stream(struct pod *pod, const struct stream_header *header, struct error *error);

/* Has the init end the interpreter in the middle of its call, and gives its report. False if it would not. */
MUST_CHECK bool pod_abandon(struct pod *pod, struct report *report);

/* Ends one copy, or else the container. */
void pod_drop(struct pod *pod, uint64_t copy);

/* Ends a member's copy, and the container with the last. False if that was not seen to go. */
bool pod_leave(struct pod *pod, uint64_t copy);

/* Returns `is_done`, having destroyed a container that an engine's function has found dead. */
bool pod_check(struct pod *pod, bool is_done, const struct error *error);

/* Appends the answer, of `most` bytes at most, and serves the mounts meanwhile. `*status` is its errno. False if the
 * container has gone. */
MUST_CHECK bool pod_request(struct pod *pod, const struct control *control, uint64_t most, struct buffer *answer,
                            int *status, struct error *error);
