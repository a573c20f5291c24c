/* Writing a file so that it changes only if all of the new contents have come, and fit.
 *
 * They gather in a file with no name. That takes the name if it is free. An old file is written over instead, and so
 * keeps its mode, its other names and those who have it open. */
#pragma once

#include "wire/files/system.h"

/* A zeroed struct is empty. */
struct upload {
    struct open_file *stage;
    uint64_t size;
    uint64_t most;

    /* While it is being copied over the target. */
    struct open_file *target;
    bool is_new;
    uint64_t gained;   /* past the old end */
    uint64_t reserved; /* before it */
    uint64_t replaced;
};

/* Each returns an errno, or 0. After a failure the upload is empty again. */
MUST_CHECK int upload_begin(struct file_system *system, struct upload *upload, struct slice path, uint64_t size);
MUST_CHECK int upload_add(struct file_system *system, struct upload *upload, struct slice bytes);

/* Without a stage, `whole` is the contents. With one, EINPROGRESS asks for another call. */
MUST_CHECK int upload_commit(struct file_system *system, struct upload *upload, struct slice path, struct slice whole);
void upload_drop(struct file_system *system, struct upload *upload);

/* For one of a request's files, whose size has been checked against `disk` already. */
MUST_CHECK int upload_place(struct file_system *system, struct slice path, struct slice contents);

/* Makes each folder that a slash follows in the path. */
MUST_CHECK int file_make_folders(struct file_system *system, struct slice path);
