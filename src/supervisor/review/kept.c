#include "supervisor/review/kept.h"

#include <fcntl.h>

#include "base/replacement.h"
#include "supervisor/review/private_mounts.h"
#include "supervisor/sandbox/persistence.h"
#include "workspace/apply.h"

bool kept_open(struct kept *kept, struct slice id, bool only_looks, struct error *error)
{
    return (kept->workspace = workspace_open(id, only_looks, error)) &&
           (!only_looks || !workspace_is_in_use(kept->workspace) ||
            fail(error, ERROR_BUSY, "the sandbox %s is still open", kept->workspace->id)) &&
           (kept->layer = layer_open(kept->workspace, error)) &&
           changes_find(&kept->changes, kept->layer, false, error);
}

bool kept_open_latest(struct kept *kept, struct error *error)
{
    SCOPED_BUFFER struct buffer ids = {0};
    if (!workspaces_list(&ids, error))
        return false;
    for (struct slice rest = buffer_slice(&ids); rest.length;) {
        struct slice id = slice_split(&rest, '\0');
        SCOPED_KEPT look = {0};
        bool is_read = kept_open(&look, id, true, error);
        if (look.workspace && !look.workspace->token.length &&
            (is_read ? changes_count_listed(&look.changes) > 0 : error->type != ERROR_BUSY))
            return kept_open(kept, id, false, error);
    }
    fail(error, ERROR_NOT_FOUND, "no changes of yours are kept");
    return with_hint(error, "cloche changes lists all, with those of tokens; name one by its id");
}

/* The copies in the workspace must not go before those on the host are safe. */
static bool sync_host(const struct workspace *workspace, struct error *error)
{
    for (size_t i = 0; i < workspace->count; i++) {
        SCOPED_FD int folder = openat(workspace->folders[i].source, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (folder >= 0 && syncfs(folder) != 0)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot write %s to the disk", workspace->folders[i].host.data);
    }
    return true;
}

void kept_note_shown(const struct kept *kept)
{
    if (unlinkat(kept->workspace->top, STALE_FILE, 0) == 0 || kept->workspace->is_persistent)
        (void)replacement_write(kept->workspace->top, SHOWN_FILE, (struct slice){0}, false);
}

bool kept_apply(struct kept *kept, struct error *error)
{
    struct digest digest;
    if (faccessat(kept->workspace->top, STALE_FILE, F_OK, 0) == 0) {
        fail(error, ERROR_CONFLICT, "the sandbox has been resumed since its changes were shown");
        return with_hint(error, "read them again: cloche changes show %.12s", kept->workspace->id);
    }
    if (!changes_fix(&kept->changes, &digest, error) || !changes_apply(&kept->changes, error) ||
        !sync_host(kept->workspace, error))
        return false;
    kept->workspace->is_kept = kept->workspace->is_persistent || layer_has_changes(kept->layer);
    return true;
}

bool kept_discard(struct kept *kept, const char *libexec, struct error *error)
{
    bool is_all = true;
    EACH_CHANGE (change, &kept->changes)
        is_all &= change->is_chosen || !change_is_listed(change);
    if (is_all && !kept->workspace->is_persistent) {
        kept->workspace->is_kept = false;
        return true;
    }
    persistence_forget_memory(kept->workspace);
    layer_free(&kept->layer);
    bool is_mounted = layers_mount(kept->workspace, 0, 1, libexec, &kept->layer, error);
    kept->changes.layer = kept->layer;
    return is_mounted && changes_discard(&kept->changes, error);
}

void kept_close(struct kept *kept)
{
    changes_free(&kept->changes);
    layer_free(&kept->layer);
    workspace_free(&kept->workspace);
}
