/* A gateway, as the supervisor holds it: the confined process that reads HTTP from the sockets that it is given. The
 * supervisor keeps each socket, and writes to it directly. Safe to use from many threads. */
#pragma once

#include <pthread.h>

#include "confine/helper.h"
#include "server/incoming.h"

struct gateway {
    const char *folder; /* of the helpers */
    bool allow_weaker;
    void (*warn)(const struct error *error);
    bool is_for_guests; /* it reads the heads of their answers, and not clients' requests */
    pthread_mutex_t lock;
    struct helper *helper; /* NULL until it is needed */
};

/* Starts it now, and waits until it is confined. */
MUST_CHECK bool gateway_start(struct gateway *gateway, struct error *error);

/* Has it read `socket`, and tell `message`. One that has died, or takes no more sockets, is replaced first. */
MUST_CHECK bool gateway_attach(struct gateway *gateway, int socket, struct incoming *message, struct error *error);

void gateway_stop(struct gateway *gateway);
