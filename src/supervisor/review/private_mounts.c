#include "supervisor/review/private_mounts.h"

#include <fcntl.h>

#include "authority/token.h"
#include "supervisor/job.h"
#include "workspace/apply.h"
#include "workspace/mirror.h"

static bool check_room(const struct token *token, struct error *error)
{
    SCOPED_BUFFER struct buffer ids = {0};
    size_t count = 0;
    if (!workspaces_list(&ids, error))
        return false;
    for (struct slice rest = buffer_slice(&ids); ids.length / WORKSPACE_ID_SIZE >= MAX_KEPT_BY_TOKEN && rest.length;) {
        struct error ignored;
        SCOPED_WORKSPACE other = workspace_open(slice_split(&rest, '\0'), true, &ignored);
        count += other && strncmp(buffer_text(&other->token), token->line, TOKEN_ID_LENGTH) == 0;
    }
    if (count < MAX_KEPT_BY_TOKEN)
        return true;
    fail(error, ERROR_DENIED, "this token already keeps %d sets of changes and persistent sandboxes",
         MAX_KEPT_BY_TOKEN);
    return with_hint(error, "delete some sandboxes, or have the operator review them with cloche changes");
}

static bool make_workspace(struct run *run, const char *id, struct error *error)
{
    struct spec *spec = run->spec;
    const struct token *token = run->options->token;
    if (token && !check_room(token, error))
        return false;
    struct workspace *workspace = spec->private_mounts.workspace = workspace_make(id, error);
    if (!workspace)
        return false;
    workspace->is_persistent = spec->request.persist;
    buffer_append_text(&workspace->token, token ? token->line : "");
    grants_list_trusted(run->broker.policy, run->supervisor->folder, &workspace->guarded);
    struct frame folders = {.rest =
                                spec->recipe.python ? buffer_slice(&spec->recipe.python->folders) : (struct slice){0}};
    while (folders.rest.length) {
        struct slice folder = frame_take_bytes(&folders);
        buffer_format(&workspace->system, "%.*s%c", (int)folder.length, folder.data, 0);
    }
    /* That Python is run outside any sandbox, to ask where it lives. */
    buffer_append(&workspace->guarded, buffer_slice(&workspace->system));
    for (size_t i = 0; i < spec->grants.mount_count; i++)
        if (spec->grants.mounts[i].is_reviewed &&
            !workspace_add(workspace, &spec->grants.mounts[i], run->options->cancel, error))
            return false;
    return true;
}

/* The grants have just been made again, and must be for the folders that the changes are to. */
static bool check_folders(const struct workspace *workspace, const struct grants *grants, struct error *error)
{
    size_t count = 0;
    for (size_t i = 0; i < grants->mount_count; i++) {
        const struct mount *mount = &grants->mounts[i];
        const struct workspace_folder *folder = &workspace->folders[count];
        if (mount->is_reviewed &&
            (count++ == workspace->count || !slice_equals(mount->guest, buffer_slice(&folder->guest)) ||
             !slice_equals(buffer_slice(&mount->host), buffer_slice(&folder->host))))
            return fail(error, ERROR_CONFLICT, "the mount at %.*s is no longer the folder that the sandbox had",
                        SHOWN(mount->guest));
    }
    return count == workspace->count || fail(error, ERROR_CONFLICT, "the sandbox had a review mount that it now lacks");
}

/* Counts what the layer holds. An overlay does not mark the removal of what reached the host after it was mounted. */
static bool take_up(struct layer *layer, uint64_t spent[MAX_MOUNTS], struct error *error)
{
    SCOPED_CHANGES changes;
    layer->is_filled = true;
    if (!changes_find(&changes, layer, true, error))
        return false;
    EACH_CHANGE (change, &changes) {
        struct stat shown;
        int view = layer->parts[change->folder].view;
        spent[change->folder] += change->kind ? change->space : 0;
        if (change->kind == CHANGE_REMOVED && mirror_look(view, change->path, &shown) && shown.st_mode &&
            !mirror_remove(view, change->path))
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot remove %s again", change->path.data);
    }
    return true;
}

static bool show_views(struct spec *spec, const uint64_t *spent, struct error *error)
{
    const struct private_mounts *own = &spec->private_mounts;
    struct layer *layer = own->layers[0];
    for (size_t i = 0, number = 0; i < spec->grants.mount_count; i++) {
        struct mount *mount = &spec->grants.mounts[i];
        if (!mount->is_reviewed)
            continue;
        close_fd(&mount->folder);
        mount->is_writable = mount->is_private = true;
        mount->view =
            (struct mount_view){layer->namespaces[NAMESPACE_MOUNT] >= 0 ? layer->namespaces : NULL, own->count,
                                own->workspace->folders[number].is_copy ? 0 : own->workspace->created, spent[number]};
        if ((mount->folder = fcntl(layer->parts[number++].view, F_DUPFD_CLOEXEC, 0)) < 0)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot open the mount at %.*s", SHOWN(mount->guest));
    }
    return true;
}

bool private_mounts_open(struct run *run, const char *id, struct error *error)
{
    struct spec *spec = run->spec;
    struct private_mounts *own = &spec->private_mounts;
    uint64_t spent[MAX_MOUNTS] = {0};
    bool is_resumed = own->workspace;
    bool is_needed = spec->request.persist;
    for (size_t i = 0; i < spec->grants.mount_count; i++)
        is_needed |= spec->grants.mounts[i].is_reviewed;
    if (!is_needed && !is_resumed)
        return true;
    if (!(is_resumed ? check_folders(own->workspace, &spec->grants, error) : make_workspace(run, id, error)))
        return false;
    own->count = run->sandbox && run->engine->fork && spec->source.language == LANGUAGE_PYTHON ? MAX_VIEWS : 1;
    own->workspace->layer_count = own->count;
    return layers_mount(own->workspace, 0, own->count, run->supervisor->folder, own->layers, error) &&
           (is_resumed
                ? take_up(own->layers[0], spent, error)
                : layer_fill(own->layers[0], run->options->cancel, error) && workspace_save(own->workspace, error)) &&
           show_views(spec, spent, error);
}

bool layer_has_changes(struct layer *layer)
{
    struct error ignored;
    SCOPED_CHANGES changes;
    return !changes_find(&changes, layer, false, &ignored) || changes_count_listed(&changes);
}

void private_mounts_close(struct private_mounts *mounts, char kept[WORKSPACE_ID_SIZE])
{
    if (mounts->layers[0] && mounts->layers[0]->is_filled && layer_has_changes(mounts->layers[0])) {
        mounts->workspace->is_kept = true;
        memcpy(kept, mounts->workspace->id, WORKSPACE_ID_SIZE);
    }
    private_mounts_free(mounts);
}

void private_mounts_free(struct private_mounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++)
        layer_free(&mounts->layers[i]);
    mounts->count = 0;
    workspace_free(&mounts->workspace);
}
