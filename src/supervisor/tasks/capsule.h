/* The capsule.toml of a project written for Capsule. It only asks. */
#pragma once

#include "model/request/request.h"

/* Sets `file` to the entry point that the capsule.toml in `folder` names. */
MUST_CHECK bool capsule_find_entry(const char *folder, bool allow_weaker, struct buffer *file, struct error *error);

/* Sets `*defaults` to what capsule.toml asks for every task, as fields of a request, if there is one beside `file`
 * or in a folder above it, up to the current one. A plan's attempt gets what was frozen. */
MUST_CHECK bool capsule_read_defaults(const struct request *request, yyjson_doc **defaults, struct error *error);
