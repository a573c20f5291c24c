/* Ends a sandbox as its idle_timeout is up, without waiting for an operation to find that. It is for a virtual machine,
 * which cannot be trusted to end itself, and whose last changes must be fetched before it does. It also pauses a
 * persistent sandbox. */
#pragma once

#include <pthread.h>

#include "base/error.h"

struct sandbox;

/* It starts zeroed. */
struct expiry {
    bool is_watched;
    int stop;
    pthread_t thread;
};

/* Does nothing on an engine whose sandboxes need none. */
MUST_CHECK bool expiry_watch(struct sandbox *sandbox, struct error *error);
void expiry_stop(struct expiry *expiry);
