/* A guest's files, for the operations in wire/files. No pipe or device is opened, and no link is put in a mount. */
#pragma once

#include "wire/files/system.h"

struct init;

struct guest_files {
    struct file_system system;
    struct init *init;
    uint64_t granted; /* the growth on the host when that was last measured, and all that was given room since */
    char target[MAX_PATH_LENGTH]; /* of the last link that was looked at */
};

struct file_system *guest_files_of(struct init *init);
