/* Which changes the host might run, or follow, without being asked to. */
#pragma once

#include "workspace/changes.h"

/* Sets each one's `caution`, and the `digest` of what it has judged by its contents. */
MUST_CHECK bool cautions_find(struct changes *changes, struct error *error);

/* Whether the host acts on what it finds at this path, which ends in a NUL. */
bool caution_is_for_name(struct slice path);
