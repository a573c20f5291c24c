/* A private mount comes as a folder of views, each with the layer that holds its changes. The copies of a live sandbox
 * have a view each, and the active copy's is the one at the mount's path. They all come at the start, because Landlock
 * can give a process no right later. */
#pragma once

#include "wire/zygote.h"

/* It starts zeroed. */
struct views {
    struct {
        int trees[MAX_VIEWS];
        int uppers[MAX_VIEWS];
    } mounts[MAX_ORDERED_MOUNTS];
    size_t shown;
};

/* These set errno on failure. Both work in the current folder, which is to be out of the guest's sight. */

/* Takes each folder of views apart, and leaves the first view as the mount's tree. */
MUST_CHECK bool views_open(struct views *views, struct order *order);

/* While every process is stopped. */
MUST_CHECK bool views_show(struct views *views, struct order *order, size_t number);
