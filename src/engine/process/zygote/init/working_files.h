/* The files that a native guest leaves in its working folder. No link is followed, and nothing but a regular file is
 * read. */
#pragma once

#include <time.h>

#include "wire/channel.h"
#include "wire/init.h"

/* What was there before the code ran. A zeroed struct stands for an empty folder. */
struct working_files {
    struct timespec output_mark; /* in a live sandbox: what changed in output/ before this is an earlier call's */
    struct buffer given;         /* how to know the other files again */
};

/* Before a later call of a live sandbox: what is now in output/ is not to be sent again. */
void working_files_mark_output(struct working_files *before, int folder);

/* What is now outside output/ is not to be sent, unless it changes. */
void working_files_mark_given(struct working_files *before, int folder);

/* Sends what the launch's `returns` asks for. False as from delivery_send(). */
MUST_CHECK bool working_files_send(const struct working_files *before, int folder, const struct launch *launch,
                                   struct channel *link);
