/* Changes that a run, or a sandbox that is closed or paused, has left in its workspace. */
#pragma once

#include "workspace/changes.h"

struct kept {
    struct workspace *workspace;
    struct layer *layer;
    struct changes changes;
};

#define SCOPED_KEPT __attribute__((cleanup(kept_close))) struct kept

/* `kept` starts zeroed. With `only_looks`, nothing can be applied or discarded. */
MUST_CHECK bool kept_open(struct kept *kept, struct slice id, bool only_looks, struct error *error);

/* The latest that a local caller has left. A token's are never taken unasked. */
MUST_CHECK bool kept_open_latest(struct kept *kept, struct error *error);

/* A person has read them. If the sandbox is then resumed, they must be read again before they are applied. */
void kept_note_shown(const struct kept *kept);

/* Each acts on those that are chosen. Once none is left the workspace goes, unless it is a persistent sandbox's. */
MUST_CHECK bool kept_apply(struct kept *kept, struct error *error);
MUST_CHECK bool kept_discard(struct kept *kept, const char *libexec, struct error *error);

void kept_close(struct kept *kept);
