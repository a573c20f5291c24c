/* What a page cannot hold, and so refuses. */
#pragma once

#include "model/policy/policy.h"

/* The first comes before the source is loaded, since that would read a file. */
MUST_CHECK bool refusals_check_request(const struct request *request, struct error *error);
MUST_CHECK bool refusals_check_language(const struct request *request, enum language language, struct error *error);
/* `can_wait` says whether a guest can be made to wait for the page. */
MUST_CHECK bool refusals_check_tools(const struct policy *policy, bool can_wait, struct error *error);
