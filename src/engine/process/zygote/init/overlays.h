/* A read-only mount is shown through an overlay. A plain one would still let the guest open a named pipe of the host's,
 * and neither Landlock nor seccomp can tell a pipe from a file. In an overlay it is another pipe, with nobody at its
 * other end. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "wire/zygote.h"

struct overlays {
    struct buffer contexts; /* of int: a descriptor for each, to refresh it by */
    bool has_binds;         /* some mount is still the host's own, whose path the table of mounts shows */
};

/* Replaces the tree of each of the order's read-only mounts. It needs the init's /proc, and no guest may be running.
 * With `allow_weaker`, a folder that can have no overlay stays as it is. */
MUST_CHECK bool overlays_make(struct overlays *overlays, struct order *order, bool allow_weaker, struct error *error);

/* An overlay remembers what it has looked up. This has it forget, so that what the host has changed is seen. */
void overlays_refresh(const struct overlays *overlays);
