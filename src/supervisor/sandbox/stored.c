#include "supervisor/sandbox/stored.h"

#include <fcntl.h>

#include "supervisor/sandbox/persistence.h"

bool stored_sandboxes_visit(void (*see)(const struct stored_sandbox *sandbox, void *context), void *context,
                            struct error *error)
{
    SCOPED_BUFFER struct buffer ids = {0};
    if (!workspaces_list(&ids, error))
        return false;
    for (struct slice rest = buffer_slice(&ids); rest.length;) {
        struct error ignored;
        SCOPED_WORKSPACE workspace = workspace_open(slice_split(&rest, '\0'), true, &ignored);
        SCOPED_JSON yyjson_doc *record = workspace ? persistence_read_settings(workspace, &ignored) : NULL;
        if (record)
            see(&(struct stored_sandbox){workspace, yyjson_obj_get(yyjson_doc_get_root(record), "settings"),
                                         workspace_is_in_use(workspace),
                                         faccessat(workspace->top, MEMORY_FILE, F_OK, 0) == 0,
                                         workspace_last_used(workspace)},
                context);
    }
    return true;
}

bool stored_sandbox_delete(struct slice id, char kept[WORKSPACE_ID_SIZE], struct error *error)
{
    SCOPED_WORKSPACE workspace = workspace_open(id, false, error);
    if (workspace && !workspace->is_persistent)
        return fail(error, ERROR_NOT_FOUND, "there is no persistent sandbox %s", workspace->id);
    SCOPED_LAYER layer = workspace && persistence_end(workspace, error) ? layer_open(workspace, error) : NULL;
    if (layer && (workspace->is_kept = layer_has_changes(layer)))
        memcpy(kept, workspace->id, WORKSPACE_ID_SIZE);
    return layer;
}
