/* What `cloche exec` asks of the supervisor: a sandbox with the current folder in it, and a command to spawn there. */
#pragma once

#include "model/json.h"

struct exec_wishes {
    yyjson_val *flags;  /* as fields, with the command in "args" */
    yyjson_val *policy; /* its defaults, or NULL */
    const char *mode;   /* of the current folder's mount */
    bool has_terminal;
};

/* Appends the two requests. It also takes the current folder's own programs off this process's PATH. */
MUST_CHECK bool exec_write_requests(const struct exec_wishes *wishes, struct buffer *settings, struct buffer *command,
                                    struct error *error);
