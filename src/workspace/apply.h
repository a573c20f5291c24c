/* The three ways in which changes move: to the host, back out of a layer, and from one layer to another. */
#pragma once

#include "workspace/changes.h"

/* Writes those that are chosen to the host's folders, or none if any is a conflict. If it is cut short, each file is
 * old or new, and the rest are still changes. */
MUST_CHECK bool changes_check_conflicts(const struct changes *changes, struct error *error);
MUST_CHECK bool changes_apply(struct changes *changes, struct error *error);

/* These go through the layer's views, so the code's processes see ordinary edits. */

/* Makes those that are chosen as the host has them now. */
MUST_CHECK bool changes_discard(struct changes *changes, struct error *error);

/* Makes `to` hold what `from` does. They may be of different workspaces that have the same folders. */
MUST_CHECK bool layer_copy(struct layer *from, struct layer *to, int cancel, struct error *error);
MUST_CHECK bool layer_copy_reviewed(struct layer *from, struct layer *to, struct error *error);
