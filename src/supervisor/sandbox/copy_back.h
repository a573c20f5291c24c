/* Where a live sandbox's mounts are copies, brings what it has changed in them to the host's folders. Elsewhere these
 * succeed at once. */
#pragma once

#include "supervisor/sandbox/operation.h"

/* Any thread may call these, beside any operation. They set `*had_effect`, unless that is NULL, if there were changes.
 * After a failure the sandbox still has them, and the next call tries them again. */
MUST_CHECK bool pod_copy_back(struct pod *pod, int cancel, bool *had_effect, struct error *error);

static inline MUST_CHECK bool operation_copy_back(const struct operation *operation, int cancel, bool *had_effect,
                                                  struct error *error)
{
    return pod_copy_back(operation->pod, cancel, had_effect, error);
}

/* The other way, for paths that have been changed in a view. `paths` are fields: the number of a mount, and a path. */
MUST_CHECK bool operation_copy_in(const struct operation *operation, struct slice paths, int cancel,
                                  struct error *error);

/* Just before its pod is destroyed: if anything has run between calls, ends that, and brings back what it wrote, with a
 * receipt of its own. A failure is kept in the sandbox, for its closing to report. */
void sandbox_copy_back_last(struct sandbox *sandbox);
