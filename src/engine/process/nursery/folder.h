/* Folders whose contents a guest has made. No link is followed, and nothing but a regular file is read. */
#pragma once

#include <time.h>

#include "wire/channel.h"

/* What a name counts for, besides its contents. */
#define ENTRY_CHARGE 300

/* A time after all that is now in output/ was changed, and before anything more will be. */
struct timespec folder_mark_output(int folder);

/* Sends each file beneath output/ that has changed since then. False, with none sent, if they are more than `limit`
 * bytes or too many. */
MUST_CHECK bool folder_send_output(int folder, struct timespec since, uint64_t limit, struct channel *link);

/* The space taken by what has changed beneath `folder` since that time. Counting stops past `limit`. */
uint64_t folder_measure(int folder, struct timespec since, uint64_t limit);

void folder_remove(const char *path);
