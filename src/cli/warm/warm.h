/* --warm and CLOCHE_WARM, for the verbs that heed them. */
#pragma once

#include "supervisor/supervisor.h"

/* Has the supervisor borrow from a resident, and sets `is_warm`, if the flag or the variable asks for that. */
MUST_CHECK bool warm_heed(struct supervisor *supervisor, bool has_flag, bool *is_warm, struct error *error);
