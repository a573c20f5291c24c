/* Runs the script that drives uv or pip. */
#pragma once

#include "packages/packages.h"

/* Has `requirements`, which requirements_normalise() wrote, installed in `workshop`/set/site. The installer can
 * write nowhere but in `workshop`, and is killed before this returns. `folder` is libexec/cloche. */
MUST_CHECK bool installer_run(struct slice requirements, const struct package_target *target, const char *folder,
                              const char *workshop, struct wait wait, struct error *error);
