/* Folders whose contents a guest has made. No link is followed. */
#pragma once

#include <sys/stat.h>

#include "base/clock.h"
#include "base/slice.h"

struct folder_entry {
    int at; /* the folder that holds it */
    const char *name;
    struct slice path; /* from the top of the walk */
    struct stat status;
    bool is_too_deep; /* for a path, so it has none, and is not entered */
    bool is_skipped;  /* set by the visitor, for a folder that is not to be entered */
};

/* False ends the walk. */
typedef bool folder_visitor(void *context, struct folder_entry *entry);

/* Visits a folder before what it holds, in no order, and passes over what has gone or cannot be read. False if it was
 * ended, or ran out of descriptors. */
MUST_CHECK bool folder_walk(int folder, folder_visitor *visit, void *context);
