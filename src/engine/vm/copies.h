/* Mounts, for a machine that sees no path of the host's: they are copied in, and the changes are copied back. */
#pragma once

#include "engine/engine.h"
#include "engine/vm/monitor.h"

/* The memory that the copies of the recipe's mounts will take. */
MUST_CHECK bool copies_measure(const struct recipe *recipe, int cancel, uint64_t *size, struct error *error);

/* Sends them, and the FRAME_ASSIGN that names them. */
MUST_CHECK bool copies_send(struct monitor *monitor, const struct recipe *recipe, bool has_streams, int cancel,
                            struct error *error);

/* As an engine's `copy_in`. */
MUST_CHECK bool copies_refresh(int stream, struct mount_list mounts, struct slice paths, int cancel,
                               struct error *error);

/* Where changes come from. */
struct change_source {
    struct channel *channel;
    struct monitor *monitor; /* if that is its first port, and not a stream */
    size_t first_mount;      /* the machine's number for the first of the changes' mounts */
    bool is_last;
};

/* Asks for what has changed, checks all of it, and keeps it in `changes`, which must have none yet. */
MUST_CHECK bool copies_collect(const struct change_source *source, int cancel, struct mount_changes *changes,
                               struct error *error);

/* Writes what copies_collect() has checked, and drops it. */
MUST_CHECK bool copies_apply(struct mount_changes *changes, struct error *error);
