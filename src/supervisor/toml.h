/* The files in TOML: a policy, and Capsule's capsule.toml. Each is parsed in a sandbox, in a new worker that has
 * run nothing else. */
#pragma once

#include "model/policy.h"

/* Reads a policy file into an empty policy, finds its programs and takes its secrets from the environment.
 * An error gives the file and the line. Free the policy either way. */
MUST_CHECK bool policy_load(struct policy *policy, const char *path, bool allow_weaker, struct error *error);

/* Sets `file` to the entry point that the capsule.toml in `folder` names. */
MUST_CHECK bool capsule_find_entry(const char *folder, bool allow_weaker, struct buffer *file, struct error *error);

/* Sets `*defaults` to what capsule.toml asks for every task, as fields of a request, if there is one beside `file`
 * or in a folder above it, up to the current one. */
MUST_CHECK bool capsule_read_defaults(struct slice file, bool allow_weaker, yyjson_doc **defaults, struct error *error);
