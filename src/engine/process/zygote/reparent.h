#pragma once

#include "base/scope.h"

/* Goes on as a new process, in the pid namespace that this one has chosen for its children, and as a child of that
 * namespace's init. The caller has one thread, and has just come from fork(). Sets errno on failure. */
MUST_CHECK bool reparent(void);
