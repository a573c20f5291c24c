/* A paused guest's files, by the paths that it knows them by. Each returns an errno, or 0. */
#pragma once

#include "engine/process/nursery/space.h"

int visit_read(const struct space *space, struct slice path, struct buffer *contents);
int visit_write(const struct space *space, struct slice path, struct slice contents);

/* As the answer to ERRAND_LIST. */
int visit_list(const struct space *space, struct slice path, struct buffer *entries);
