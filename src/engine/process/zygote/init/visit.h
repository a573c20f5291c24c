/* A paused guest's files, by the paths that it knows them by. Each returns an errno, or 0. */
#pragma once

#include "engine/process/zygote/init/space.h"

int visit_read(const struct space *space, struct slice path, struct buffer *contents);

/* The file may grow by `room`. If it would need more, or its file system is full, it stays as it was. */
int visit_write(const struct space *space, struct slice path, struct slice contents, uint64_t room);

/* As the answer to CONTROL_LIST. */
int visit_list(const struct space *space, struct slice path, struct buffer *entries);

/* The init's capabilities pass over a file's mode, which binds the guest. This lays them aside, or takes them up. */
MUST_CHECK bool visit_heed_modes(bool heeds);
