#pragma once

#include "model/policy/policy.h"

/* Reads a policy file into an empty policy, finds its programs and takes its secrets from the environment.
 * An error gives the file and the line. Free the policy either way. */
MUST_CHECK bool policy_load(struct policy *policy, const char *path, bool allow_weaker, struct error *error);

/* The same, as a ceiling, with its folders where they now really are. It is still to be completed. */
MUST_CHECK bool policy_load_ceiling(struct policy *policy, const char *path, bool allow_weaker,
                                    const char *helper_folder, struct error *error);

/* Finds a ceiling's programs, and takes its secrets from the environment. */
MUST_CHECK bool policy_complete(struct policy *policy, struct error *error);
