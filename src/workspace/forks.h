/* An open fork's changes are in a later layer of its sandbox's workspace. If their process is killed, whoever next
 * claims that workspace moves them to one of their own. */
#pragma once

#include "workspace/layer.h"

MUST_CHECK bool layer_mark_as_fork(const struct layer *layer, struct error *error);
void layer_unmark(const struct layer *layer);

/* For one that has just been claimed. */
MUST_CHECK bool workspace_rescue_forks(const struct workspace *workspace, struct error *error);

/* Does that for each that needs it and is not in use. */
MUST_CHECK bool workspaces_rescue_forks(struct error *error);
