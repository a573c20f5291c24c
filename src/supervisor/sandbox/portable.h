/* Moving a persistent sandbox to another machine. An archive brings files, a language and an engine. Memory, limits and
 * grants stay behind, since whoever made it must not choose them. */
#pragma once

#include "supervisor/supervisor.h"
#include "workspace/archive.h"

MUST_CHECK bool sandbox_export(struct slice id, struct archive *archive, struct error *error);

struct imported {
    char id[WORKSPACE_ID_SIZE];
    struct buffer left_behind; /* the settings that the archive has and `given` has not, as a JSON object's members */
};

/* Makes a new one, paused, whose other settings are `given`. After a failure there is none. */
MUST_CHECK bool sandbox_import(struct supervisor *supervisor, struct archive *archive, yyjson_val *given,
                               struct imported *imported, struct error *error);
