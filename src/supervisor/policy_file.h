#pragma once

#include "model/policy.h"

/* Reads a policy file into an empty policy, finds its programs and takes its secrets from the environment.
 * An error gives the file and the line. Free the policy either way. */
MUST_CHECK bool policy_load(struct policy *policy, const char *path, bool allow_weaker, struct error *error);
