/* A body that is itself a gzip or zip file, which libcurl leaves packed. An echo inside cannot be replaced, so such a
 * response is refused. */
#pragma once

#include "base/wait.h"
#include "model/policy/policy.h"

/* True if `body` is no such file, or holds none of the policy's secrets. `margin` is more than any echo takes. */
MUST_CHECK bool archive_check(const struct policy *policy, struct slice body, size_t margin, struct wait wait,
                              struct error *error);
