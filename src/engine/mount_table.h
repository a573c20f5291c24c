#pragma once

#include "base/error.h"

/* Refuses a folder that is on one of the kernel's own file systems, or holds one. The error calls it `name`. */
MUST_CHECK bool mount_table_check(const char *path, const char *name, struct error *error);

/* Whether anything is mounted beneath the folder, or there is no telling. */
bool mount_table_has_beneath(const char *path);
