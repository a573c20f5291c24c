#include "supervisor/sandbox/layers.h"

#include "base/thread.h"
#include "workspace/apply.h"
#include "workspace/forks.h"

const struct grants *sandbox_grants(const struct sandbox *sandbox)
{
    return sandbox->layer && sandbox->layer->is_apart ? &sandbox->layer->grants : &sandbox->group->spec.grants;
}

static bool allocate(struct sandbox *sandbox, struct error *error)
{
    if (!(sandbox->layer = malloc(sizeof *sandbox->layer)))
        return fail_no_memory(error);
    *sandbox->layer = (struct sandbox_layer){.lock = PTHREAD_MUTEX_INITIALIZER};
    return true;
}

bool sandbox_take_first_layer(struct sandbox *sandbox, struct error *error)
{
    struct sandbox_group *group = sandbox->group;
    if (!group->spec.private_mounts.workspace)
        return true;
    if (!allocate(sandbox, error))
        return false;
    sandbox->layer->layer = group->spec.private_mounts.layers[0];
    group->layer_holders = 1;
    for (size_t i = 0; i < group->spec.grants.mount_count; i++)
        group->mount_usage.filled = group->mount_usage.growth += (int64_t)group->spec.grants.mounts[i].view.spent;
    return true;
}

/* The first is never another's. */
static bool take_spare(struct sandbox *copy, struct error *error)
{
    struct sandbox_group *group = copy->group;
    const struct private_mounts *own = &group->spec.private_mounts;
    for (size_t i = 1; i < own->count; i++) {
        if (atomic_fetch_or(&group->layers_taken, 1U << i) >> i & 1)
            continue;
        copy->layer->layer = own->layers[i];
        return true;
    }
    fail(error, ERROR_UNAVAILABLE, "on process, a sandbox with a review mount or persist can have %d forks at once",
         MAX_VIEWS - 1);
    return with_hint(error, "close one, or use snapshot and restore");
}

static bool mount_apart(struct sandbox *copy, struct error *error)
{
    struct sandbox_layer *own = copy->layer;
    const struct spec *spec = &copy->group->spec;
    struct workspace *workspace = spec->private_mounts.workspace;
    own->is_apart = true;
    own->grants = spec->grants;
    if (!(own->grants.mounts = calloc(spec->grants.mount_count + 1, sizeof *own->grants.mounts)))
        return fail_no_memory(error);
    if (!layers_mount(workspace, workspace->layer_count++, 1, copy->group->supervisor->folder, &own->layer, error)) {
        layer_free(&own->layer);
        return false;
    }
    for (size_t i = 0, number = 0; i < spec->grants.mount_count; i++) {
        own->grants.mounts[i] = spec->grants.mounts[i];
        if (spec->grants.mounts[i].is_private)
            own->grants.mounts[i].folder = own->layer->parts[number++].view;
    }
    return true;
}

/* A snapshot outlasts the pause of its sandbox, but its layer does not. */
static bool check_layer(const struct sandbox *sandbox, struct error *error)
{
    return (sandbox->layer->layer && !sandbox->layer->layer->workspace->is_released) ||
           fail(error, ERROR_SANDBOX_GONE, "the snapshot ended as its sandbox was paused");
}

bool sandbox_copy_layer(struct sandbox *sandbox, struct sandbox *copy, int cancel, struct error *error)
{
    struct sandbox_group *group = sandbox->group;
    bool shares_process = group->spec.private_mounts.count > 1 && !copy->is_snapshot;
    if (!sandbox->layer)
        return true;
    if (!check_layer(sandbox, error) || !allocate(copy, error) ||
        !(shares_process ? take_spare : mount_apart)(copy, error))
        return false;
    group->layer_holders++;
    return layer_copy(sandbox->layer->layer, copy->layer->layer, cancel, error) &&
           (copy->is_snapshot || layer_mark_as_fork(copy->layer->layer, error));
}

bool sandbox_restore_layer(struct sandbox *sandbox, struct sandbox *snapshot, int cancel, struct error *error)
{
    return !sandbox->layer ||
           (check_layer(snapshot, error) && layer_copy(snapshot->layer->layer, sandbox->layer->layer, cancel, error));
}

/* The group's workspace is still in use, so they go to one of their own. */
static bool keep_apart(struct sandbox *sandbox, struct error *error)
{
    struct layer *layer = sandbox->layer->layer;
    SCOPED_WORKSPACE workspace = workspace_make_like(layer->workspace, error);
    SCOPED_LAYER kept = NULL;
    if (!workspace || !layers_mount(workspace, 0, 1, sandbox->group->supervisor->folder, &kept, error) ||
        !layer_copy_reviewed(layer, kept, error) || !workspace_save(workspace, error))
        return false;
    workspace->is_kept = true;
    memcpy(sandbox->changes, workspace->id, sizeof sandbox->changes);
    return true;
}

bool sandbox_give_up_layer(struct sandbox *sandbox, struct error *error)
{
    struct sandbox_group *group = sandbox->group;
    struct sandbox_layer *own = sandbox->layer;
    if (!own || !own->layer)
        return true;
    SCOPED_LOCK(&own->lock);
    struct workspace *workspace = own->layer->workspace;
    bool is_first = own->layer->number == 0;
    bool is_done = true;
    if (sandbox->is_open && !sandbox->is_snapshot && !workspace->is_released && layer_has_changes(own->layer)) {
        bool stays = is_first && (workspace->is_persistent || group->layer_holders == 1);
        is_done = stays || keep_apart(sandbox, error);
        if (is_first && (stays || !is_done)) {
            workspace->is_kept = true;
            memcpy(sandbox->changes, workspace->id, sizeof sandbox->changes);
        }
    }
    if (is_first && !workspace->is_released)
        futimens(workspace->top, NULL);
    if (!is_first)
        layer_unmark(own->layer);
    if (own->is_apart)
        layer_free(&own->layer);
    else
        group->layers_taken &= ~(1U << ((struct layer *)take_pointer(&own->layer))->number);
    /* Snapshots are of no use to a persistent sandbox that has gone to the disk. */
    if (--group->layer_holders == 0 || (workspace->is_persistent && !group->open_sandboxes))
        workspace_release(workspace, true);
    return is_done;
}

void sandbox_free_layer(struct sandbox *sandbox)
{
    struct error ignored;
    (void)sandbox_give_up_layer(sandbox, &ignored);
    if (sandbox->layer)
        free(sandbox->layer->grants.mounts);
    free(take_pointer(&sandbox->layer));
}
