/* Mounts, for a machine that sees no path of the host's: they are copied in, and the changes are copied back. */
#pragma once

#include "engine/engine.h"
#include "engine/vm/monitor.h"

/* The memory that the copies of the recipe's mounts will take. */
MUST_CHECK bool copies_measure(const struct recipe *recipe, int cancel, uint64_t *size, struct error *error);

/* Sends them, and the FRAME_ASSIGN that names them. */
MUST_CHECK bool copies_send(struct monitor *monitor, const struct recipe *recipe, int cancel, struct error *error);

/* Asks for what has changed, checks all of it, and appends it. `most` bounds the growth of the files. */
MUST_CHECK bool copies_collect(struct monitor *monitor, const struct recipe *recipe, uint64_t most, int cancel,
                               struct buffer *changes, struct error *error);

/* Writes what copies_collect() has checked. */
MUST_CHECK bool copies_apply(struct mount_list mounts, struct slice changes, struct error *error);
