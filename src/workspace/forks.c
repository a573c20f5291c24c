#include "workspace/forks.h"

#include <stdio.h>

#include "base/listing.h"
#include "base/replacement.h"

#define PATH_SIZE 320

static const char *mark_of(char path[PATH_SIZE], size_t layer)
{
    snprintf(path, PATH_SIZE, "0/%zu/fork", layer);
    return path;
}

bool layer_mark_as_fork(const struct layer *layer, struct error *error)
{
    char path[PATH_SIZE];
    return !workspace_count_reviewed(layer->workspace) ||
           replacement_write(layer->workspace->top, mark_of(path, layer->number), (struct slice){0}, false) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot write in CLOCHE_HOME");
}

void layer_unmark(const struct layer *layer)
{
    char path[PATH_SIZE];
    unlinkat(layer->workspace->top, mark_of(path, layer->number), 0);
}

/* The number of a layer that is marked, or 0. */
static size_t find_fork(const struct workspace *workspace)
{
    char path[PATH_SIZE];
    SCOPED_LISTING DIR *layers = workspace->count ? listing_open(workspace->top, "0") : NULL;
    for (const char *name = NULL; (name = listing_next(layers));) {
        size_t number = strtoul(name, NULL, 10);
        if (number && faccessat(workspace->top, mark_of(path, number), F_OK, 0) == 0)
            return number;
    }
    return 0;
}

static bool rescue(const struct workspace *workspace, size_t layer, struct error *error)
{
    SCOPED_WORKSPACE own = workspace_make_like(workspace, error);
    if (!own || !workspace_save(own, error))
        return false;
    for (size_t folder = 0; folder < workspace->count; folder++) {
        char from[PATH_SIZE];
        char to[PATH_SIZE];
        snprintf(from, sizeof from, "%zu/%zu", folder, layer);
        snprintf(to, sizeof to, "%zu/0", folder);
        if (renameat(workspace->top, from, own->top, to) != 0)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot keep the changes of a fork of %s", workspace->id);
        own->is_kept = true;
    }
    return true;
}

bool workspace_rescue_forks(const struct workspace *workspace, struct error *error)
{
    for (size_t layer = 0; (layer = find_fork(workspace));)
        if (!rescue(workspace, layer, error))
            return false;
    return true;
}

bool workspaces_rescue_forks(struct error *error)
{
    SCOPED_BUFFER struct buffer ids = {0};
    if (!workspaces_list(&ids, error))
        return false;
    for (struct slice rest = buffer_slice(&ids); rest.length;) {
        struct error cause;
        SCOPED_WORKSPACE workspace = workspace_open(slice_split(&rest, '\0'), true, &cause);
        if (workspace && find_fork(workspace) && !workspace_is_in_use(workspace) &&
            !workspace_claim(workspace, &cause) && cause.type == ERROR_UNAVAILABLE) {
            *error = cause;
            return false;
        }
    }
    return true;
}
