#pragma once

#include "base/error.h"

/* Refuses a folder that is on one of the kernel's own file systems, or holds one. The error calls it `name`. */
MUST_CHECK bool mount_table_check(const char *path, const char *name, struct error *error);
