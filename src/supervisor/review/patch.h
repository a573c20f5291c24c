#pragma once

#include "supervisor/supervisor.h"
#include "workspace/changes.h"

struct patch_wish {
    bool is_brief; /* binary files are only named, so it is for reading and not for applying */
    bool allow_weaker;
    int cancel;
};

/* Appends the chosen changes as a patch against what the host has now. With one review mount its paths are from that
 * folder, and otherwise from the sandbox's root. git takes none in .git, so those are left out, but for those with a
 * caution in a brief one. */
MUST_CHECK bool patch_write(struct supervisor *supervisor, const struct changes *changes, struct patch_wish wish,
                            struct buffer *out, struct error *error);
