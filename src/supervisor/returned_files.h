/* Takes the files that an init sends into the outcome's `files` and `files_omitted`. */
#pragma once

#include "supervisor/job.h"

/* Of one attempt. It starts zeroed. */
struct returned_files {
    uint64_t count;
    uint64_t escapes; /* by how much the texts so far are longer than they would be in base64 */
};

/* `frame` is a FRAME_FILE or a FRAME_FILE_OMITTED. False if the attempt must end. */
MUST_CHECK bool returned_files_take(struct returned_files *files, const struct job *job, struct frame frame,
                                    struct error *error);
