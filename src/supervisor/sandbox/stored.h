/* Persistent sandboxes as they lie on the disk, whether or not any process has them. */
#pragma once

#include "workspace/workspace.h"

struct stored_sandbox {
    const struct workspace *workspace;
    yyjson_val *settings;
    bool is_open;       /* in some process */
    bool has_memory;    /* saved with it */
    uint64_t last_used; /* in seconds since 1970: when it was last opened or paused */
};

/* The newest first. One that cannot be read is passed over. */
MUST_CHECK bool stored_sandboxes_visit(void (*see)(const struct stored_sandbox *sandbox, void *context), void *context,
                                       struct error *error);

/* Ends one for good. Changes to review are still kept, and then `kept` is set to their id. */
MUST_CHECK bool stored_sandbox_delete(struct slice id, char kept[WORKSPACE_ID_SIZE], struct error *error);
