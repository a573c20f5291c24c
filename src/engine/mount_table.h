#pragma once

#include "base/error.h"

/* Refuses a folder that is on one of the kernel's own file systems, or holds one. */
MUST_CHECK bool mount_table_check(const char *path, struct error *error);
