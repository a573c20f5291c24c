/* What a task asks for, against what the caller granted the run. A file only asks. */
#pragma once

#include "supervisor/job.h"

struct asks {
    struct request request;
    struct grants grants;
    struct buffer mount_paths;
    struct buffer environment;
    uint64_t timeout;
    uint64_t fuel;
    uint64_t ram;
};

/* Grants all that `asked` holds, or nothing. The error's message goes on from "the task NAME". Free `asks`
 * either way. */
MUST_CHECK bool asks_grant(struct asks *asks, struct run *run, yyjson_val *asked, yyjson_val *defaults, bool is_capsule,
                           struct error *error);
void asks_free(struct asks *asks);

/* 0 if none is asked for. */
uint64_t asks_timeout(yyjson_val *asked, yyjson_val *defaults);
