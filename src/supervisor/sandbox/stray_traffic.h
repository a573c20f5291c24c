/* The requests of what has outlasted its operation. Whichever operation ends next has them in its envelope. If none
 * does for a while, or the sandbox closes, they get an entry in the log and a receipt of their own. */
#pragma once

#include "supervisor/sandbox/state.h"

/* `flags` are of enum collect_flag. */
void sandbox_record_stray_traffic(struct sandbox *sandbox, uint64_t flags);

/* The same for records that have been collected. */
void sandbox_file_stray_traffic(struct sandbox *sandbox, const struct buffer *collected);
