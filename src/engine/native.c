#include "engine/engine.h"

bool engine_accepts_native(const char *name, enum language language, const struct limits *limits, struct error *error)
{
    if (limits->fuel) {
        fail(error, ERROR_INVALID_REQUEST, "compute can be counted only by the wasm engine");
        return with_hint(error, "use --cpu in its place, or --engine wasm");
    }
    if (language != LANGUAGE_WASM && language != LANGUAGE_RUST)
        return true;
    fail(error, ERROR_INVALID_REQUEST, "the %s engine does not run the language %s", name, language_name(language));
    return with_hint(error, "use --engine wasm");
}

bool engine_check_files(const struct recipe *recipe, const struct launch *launch, struct error *error)
{
    for (size_t i = 0; launch->files.length && !launch->rerun_time && i < recipe->mounts.count; i++) {
        if (slice_is(recipe->mounts.items[i].guest, "/sandbox") && !mount_is_own(&recipe->mounts.items[i])) {
            fail(error, ERROR_INVALID_REQUEST, "on this engine, a mount at /sandbox would hide the request's files");
            return with_hint(error, "give the folder another name there, as in .::project");
        }
    }
    return true;
}
