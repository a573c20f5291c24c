/* The egress helper's process, as a supervisor holds it. It is started when first needed, and again if it dies. Safe to
 * use from many threads. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "confine/helper.h"

/* Something that is to be told when the helper has died. */
struct egress_client {
    /* False if it is to be called again later. */
    bool (*on_death)(struct egress_client *client);
    bool is_listed;
    LIST_ENTRY(egress_client) link;
};

/* Set the first member, which must outlast it, and zero the rest. */
struct egress {
    const char *folder;

    pthread_mutex_t lock; /* guards the next group. It is taken after a client's own lock. */
    struct helper *helper;
    _Atomic uint64_t generation; /* changes whenever a helper starts or goes */
    bool has_watcher;
    pthread_t watcher;
    int stop;
    int wake;

    pthread_mutex_t clients_lock; /* taken before a client's own */
    LIST_HEAD(, egress_client) clients;
};

/* Sends a FRAME_EGRESS_OPEN, and sets the generation of the helper that has it. */
MUST_CHECK bool egress_open_session(struct egress *egress, const struct buffer *frame, const int *fds, size_t count,
                                    bool allow_weaker, uint64_t *generation, struct error *error);

/* Ends that helper, if it is still there: it has broken the protocol, or does not answer. */
void egress_condemn(struct egress *egress, uint64_t generation);

/* Each may be repeated. The client must hold no lock of its own. */
void egress_add_client(struct egress *egress, struct egress_client *client);
void egress_remove_client(struct egress *egress, struct egress_client *client);

void egress_close(struct egress *egress);
