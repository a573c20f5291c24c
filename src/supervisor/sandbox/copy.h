/* Copies of a live sandbox. An engine makes one by `fork`, in the same pod, or by `save`, from which a new pod starts.
 */
#pragma once

#include "supervisor/sandbox/state.h"

/* Appends the state of a sandbox whose runner the caller has, on an engine that can `save`. */
MUST_CHECK bool copy_save(struct sandbox *sandbox, struct buffer *saved, struct error *error);
