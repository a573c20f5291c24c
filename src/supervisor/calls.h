/* A sandbox's open calls to the host.
 *
 * A call that the guest is blocked on is served on the sandbox's own thread, and any other on a thread of its
 * own. A run has only so many of those. A call that finds none free waits for one of this sandbox's to end or, if
 * it has none, is served on the sandbox's thread too. So a tree of tasks cannot deadlock. */
#pragma once

#include "supervisor/job.h"
#include "wire/frame.h"

struct pending;

/* Set the first five members, and zero the rest. */
struct calls {
    struct job *job;
    bool (*send)(void *context, const struct buffer *reply);
    void *context;
    bool may_read_sources;
    struct network_user *network;

    int wake; /* readable when calls_collect() is due; 0 until there is a thread */
    int stop;
    struct pending *running;
    struct call_queue {
        struct pending *first;
        struct pending *last;
    } queues[2]; /* of other calls, and of tasks */
    uint64_t open_size;
};

/* Each returns false, with the error that ends the attempt. `deadline` is on run_now(). */
MUST_CHECK bool calls_start(struct calls *calls, struct frame *frame, uint64_t deadline, struct error *error);
MUST_CHECK bool calls_collect(struct calls *calls);

/* Answers those that are still open, each by its deadline. `cancel` makes them fail at once. */
void calls_finish(struct calls *calls, int cancel);

/* Stops what is still open, and waits for it. */
void calls_end(struct calls *calls);
