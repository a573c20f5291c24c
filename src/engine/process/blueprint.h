#pragma once

#include "engine/engine.h"

/* Appends the FRAME_BLUEPRINT of the template that the recipe needs. Recipes with the same one share a template. */
MUST_CHECK bool blueprint_draw(const struct recipe *recipe, const char *folder, bool has_cgroups, struct buffer *out,
                               struct error *error);
