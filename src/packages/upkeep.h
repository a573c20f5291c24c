/* Keeps the store of packages small. Sets that hold the same file have one copy of it, hard-linked from files/DIGEST.
 */
#pragma once

#include "packages/site.h"

/* For a set that is not in the store yet. A file that cannot be linked stays a copy. */
void site_share_files(const struct site *site, const char *store);

typedef void set_visitor(void *context, const char *name, uint64_t last_used);

/* Removes the sets that nothing has open and that were last used `before` that time, in seconds since 1970. */
void packages_prune(uint64_t before, bool only_tells, set_visitor *tell, void *context);
