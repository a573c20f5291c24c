/* Adding packages to a live sandbox. */
#pragma once

#include "supervisor/sandbox/call.h"

/* Adds those that the call names and the sandbox lacks. The caller has the runner. */
MUST_CHECK bool call_add_packages(struct call *call, struct error *error);
