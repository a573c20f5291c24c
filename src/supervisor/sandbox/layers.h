/* Each sandbox of a group that has a workspace, and each snapshot, has a layer of it. Elsewhere these do nothing. */
#pragma once

#include "supervisor/sandbox/state.h"

struct sandbox_layer {
    struct layer *layer;  /* NULL once it has been given up */
    bool is_apart;        /* it was mounted for this sandbox, and is not one of the group's */
    struct grants grants; /* for such a one: the group's, with its own views */
    pthread_mutex_t lock; /* held while its changes are read or moved */
};

/* The mounts as this sandbox has them. */
const struct grants *sandbox_grants(const struct sandbox *sandbox);

/* For the first of its group. */
MUST_CHECK bool sandbox_take_first_layer(struct sandbox *sandbox, struct error *error);

/* Gives a fork or a snapshot a layer that holds what the sandbox's does. */
MUST_CHECK bool sandbox_copy_layer(struct sandbox *sandbox, struct sandbox *copy, int cancel, struct error *error);
MUST_CHECK bool sandbox_restore_layer(struct sandbox *sandbox, struct sandbox *snapshot, int cancel,
                                      struct error *error);

/* Once its guest has gone. Any changes are kept, and `sandbox->changes` is set to their id. */
MUST_CHECK bool sandbox_give_up_layer(struct sandbox *sandbox, struct error *error);
void sandbox_free_layer(struct sandbox *sandbox);
