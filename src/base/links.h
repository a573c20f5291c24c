/* Where a symbolic link would lead the host. A guest may leave one in a host's folder only if it stays inside that
 * folder, or leads into the system that the guest can read anyway. */
#pragma once

#include "base/buffer.h"

struct link_bounds {
    struct slice folder; /* its absolute path, if that is the same for the guest and the host; else empty */
    struct slice system; /* absolute folders besides /usr and the like, each followed by a NUL */
};

/* By the text alone, for a link that is `depth` folders beneath the top. ".." after a name could undo another link, so
 * it is never within bounds. */
bool link_is_within(struct slice target, size_t depth, const struct link_bounds *bounds);

/* Whether what is at `name`, `depth` folders down, can move to `new_depth` with no link of its coming to lead out. */
bool links_allow_move(int at, const char *name, size_t depth, size_t new_depth, const struct link_bounds *bounds);

/* Sets `target` to a link's text. Sets errno on failure. */
MUST_CHECK bool link_read(int at, const char *name, struct buffer *target);

struct stat;

/* Goes up from `folder` until `is_top` says so, and counts the steps. False if the root comes first. */
MUST_CHECK bool folder_find_depth(int folder, bool (*is_top)(void *context, const struct stat *status), void *context,
                                  size_t *depth);
