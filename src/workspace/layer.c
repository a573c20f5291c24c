#include "workspace/layer.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/tree.h"
#include "base/wait.h"
#include "confine/helper.h"
#include "confine/nobody.h"
#include "engine/process/trees.h"
#include "workspace/mirror.h"

struct place {
    char text[64];
};

static struct place place_of(const struct layer *layer, size_t folder, const char *name)
{
    struct place place;
    snprintf(place.text, sizeof place.text, "%zu/%zu%s%s", folder, layer->number, *name ? "/" : "", name);
    return place;
}

static bool fail_to_write(struct error *error)
{
    return fail_errno(error, ERROR_UNAVAILABLE, "cannot keep the sandbox's files in CLOCHE_HOME");
}

static bool make_folder(int at, struct place place, mode_t mode)
{
    return mkdirat(at, place.text, mode) == 0 ? fchmodat(at, place.text, mode, 0) == 0 : errno == EEXIST;
}

/* Root's sandboxes run as nobody. */
static bool make_part(const struct layer *layer, size_t folder)
{
    int top = layer->workspace->top;
    struct stat host = {.st_mode = 0755};
    fstat(layer->workspace->folders[folder].source, &host);
    return make_folder(top, place_of(layer, folder, ""), 0755) &&
           make_folder(top, place_of(layer, folder, "upper"), (host.st_mode & ACCESSPERMS) | S_IRWXU) &&
           (!nobody_is_available() || fchownat(top, place_of(layer, folder, "upper").text, NOBODY, NOBODY, 0) == 0);
}

static struct layer *open_layer(struct workspace *workspace, size_t number, bool makes, struct error *error)
{
    SCOPED_LAYER layer = malloc(sizeof *layer);
    if (!layer) {
        fail_no_memory(error);
        return NULL;
    }
    *layer = (struct layer){workspace, number, .namespaces = {-1, -1}};
    for (size_t i = 0; i < COUNT_OF(layer->parts); i++)
        layer->parts[i] = (struct layer_part){-1, -1};
    for (size_t i = 0; i < workspace->count; i++) {
        struct layer_part *part = &layer->parts[i];
        if ((makes && !make_part(layer, i)) ||
            (part->upper = openat(workspace->top, place_of(layer, i, "upper").text, O_PATH | O_CLOEXEC)) < 0 ||
            !table_open(&part->settled, workspace->top, place_of(layer, i, "settled").text)) {
            fail_errno(error, ERROR_UNAVAILABLE, "cannot open the files of %s in CLOCHE_HOME", workspace->id);
            return NULL;
        }
    }
    return take_pointer(&layer);
}

struct layer *layer_open(struct workspace *workspace, struct error *error)
{
    return open_layer(workspace, 0, false, error);
}

/* The answer has the two namespaces and the workspace's folder as they see it, and then an errno for each folder. */
static bool ask_helper(const struct workspace *workspace, size_t first, size_t count, const char *libexec,
                       struct parcel *answer, struct error *error)
{
    SCOPED_BUFFER struct buffer program = {0};
    SCOPED_BUFFER struct buffer out = {0};
    int sources[MAX_MOUNTS];
    size_t mark = frame_begin(&out, FRAME_TREES);
    frame_put_bytes(&out, buffer_slice(&workspace->path));
    frame_put_number(&out, workspace->is_persistent);
    frame_put_number(&out, first);
    frame_put_number(&out, count);
    for (size_t i = 0; i < workspace->count; i++) {
        const struct workspace_folder *folder = &workspace->folders[i];
        sources[i] = folder->is_copy ? -1 : folder->source;
        frame_put_bytes(&out, folder->is_copy ? (struct slice){0} : buffer_slice(&folder->host));
    }
    frame_end(&out, mark);
    buffer_format(&program, "%s/cloche-nursery", libexec);
    struct helper *helper = helper_spawn((char *[]){(char *)buffer_text(&program), "mount-views", NULL}, error);
    bool is_answered = helper &&
                       (parcel_send(helper->channel.socket, &out, sources, workspace->count) ||
                        fail_errno(error, ERROR_INTERNAL, "cannot hand over the folders to review")) &&
                       answer_await(helper->channel.socket, FRAME_TREES, -1, answer, error);
    helper_free(helper);
    return is_answered;
}

static bool has_overlays(const struct workspace *workspace)
{
    for (size_t i = 0; i < workspace->count; i++)
        if (!workspace->folders[i].is_copy)
            return true;
    return false;
}

static bool open_view(struct layer *layer, size_t folder, int mounted)
{
    const struct workspace *workspace = layer->workspace;
    struct place view = place_of(layer, folder, "view");
    bool is_copy = workspace->folders[folder].is_copy;
    if (is_copy)
        unlinkat(workspace->top, view.text, AT_REMOVEDIR);
    if (is_copy && symlinkat("upper", workspace->top, view.text) != 0 && errno != EEXIST)
        return false;
    return (layer->parts[folder].view =
                openat(mounted >= 0 ? mounted : workspace->top, view.text, O_PATH | O_DIRECTORY | O_CLOEXEC)) >= 0;
}

bool layers_mount(struct workspace *workspace, size_t first, size_t count, const char *libexec, struct layer **layers,
                  struct error *error)
{
    bool is_new = !first && !workspace->is_reopened;
    SCOPED_PARCEL struct parcel answer = {0};
    struct error refusal = {0};
    /* A process that was killed may have left some. */
    if (!first && workspace->is_reopened)
        workspace_drop_layers(workspace);
    for (size_t i = 0; i < count; i++)
        if (!(layers[i] = open_layer(workspace, first + i, true, error)))
            return false;
    bool is_answered = has_overlays(workspace) && ask_helper(workspace, first, count, libexec, &answer, &refusal);
    for (size_t folder = 0; folder < workspace->count; folder++) {
        struct workspace_folder *each = &workspace->folders[folder];
        errno = is_answered ? (int)frame_take_number(&answer.frame) : EPERM;
        if (errno && !each->is_copy && (!is_new || refusal.type == ERROR_INTERNAL))
            return fail_errno(error, ERROR_UNAVAILABLE, "the changes to %s need an overlay, which cannot be mounted",
                              each->guest.data);
        each->is_copy |= errno;
    }
    is_answered &= answer.count == NAMESPACE_COUNT + 1 && has_overlays(workspace);
    for (size_t i = 0; i < count; i++) {
        for (size_t kind = 0; is_answered && kind < NAMESPACE_COUNT; kind++)
            if ((layers[i]->namespaces[kind] = fcntl(answer.fds[kind], F_DUPFD_CLOEXEC, 0)) < 0)
                return fail_to_write(error);
        for (size_t folder = 0; folder < workspace->count; folder++)
            if (!open_view(layers[i], folder, is_answered ? answer.fds[NAMESPACE_COUNT] : -1))
                return fail_to_write(error);
    }
    return true;
}

static bool is_copied_in(const struct workspace_folder *folder, struct record baseline)
{
    return folder->is_copy || baseline.copy == STAMP_FOREIGN;
}

/* What cannot be read is left out of a copy, and so is as if the host had never had it. */
static bool fill_part(struct layer *layer, size_t number, int cancel, struct table_draft *settled, struct error *error)
{
    const struct workspace_folder *folder = &layer->workspace->folders[number];
    int upper = layer->parts[number].upper;
    for (size_t i = 0; i < folder->baseline.count; i++) {
        struct record record = table_at(&folder->baseline, i);
        if (!is_copied_in(folder, record))
            continue;
        if (i % 256 == 0 && wait_is_cancelled(cancel))
            return fail(error, ERROR_CANCELLED, "the run was cancelled");
        if (mirror_is_open(folder->source, record.path, false) && !mirror_add(folder->source, upper, record.path) &&
            errno != EACCES && errno != ENOENT)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot copy %s/%.*s into CLOCHE_HOME", folder->guest.data,
                              SHOWN(record.path));
    }
    /* Only now, since a stamp waits for its file's tick of the clock to end. */
    for (size_t i = 0; i < folder->baseline.count; i++) {
        struct record record = table_at(&folder->baseline, i);
        if (!is_copied_in(folder, record))
            continue;
        record.copy = mirror_stamp(upper, record.path);
        record.host = record.copy == STAMP_ABSENT ? STAMP_ABSENT : record.host;
        if (record.copy != STAMP_ABSENT || folder->is_copy)
            table_add(settled, record);
    }
    return !settled->records.length || layer_settle(layer, number, settled, error);
}

bool layer_fill(struct layer *layer, int cancel, struct error *error)
{
    for (size_t i = 0; !layer->is_filled && i < layer->workspace->count; i++) {
        __attribute__((cleanup(table_draft_free))) struct table_draft settled = {0};
        if (!fill_part(layer, i, cancel, &settled, error))
            return false;
    }
    return layer->is_filled = true;
}

struct record layer_recall(const struct layer *layer, size_t folder, struct slice path)
{
    struct record record = {path, STAMP_ABSENT, STAMP_UNKNOWN};
    if (!table_find(&layer->parts[folder].settled, path, &record))
        table_find(&layer->workspace->folders[folder].baseline, path, &record);
    return record;
}

bool layer_settle(struct layer *layer, size_t folder, const struct table_draft *table, struct error *error)
{
    struct place place = place_of(layer, folder, "settled");
    return (table_save(table, layer->workspace->top, place.text) &&
            table_open(&layer->parts[folder].settled, layer->workspace->top, place.text)) ||
           fail_to_write(error);
}

bool layer_reload(struct layer *layer, struct error *error)
{
    for (size_t i = 0; i < layer->workspace->count; i++)
        if (!table_open(&layer->parts[i].settled, layer->workspace->top, place_of(layer, i, "settled").text))
            return fail_to_write(error);
    return true;
}

void layer_free(struct layer **held)
{
    struct layer *layer = take_pointer(held);
    if (!layer)
        return;
    for (size_t kind = 0; kind < NAMESPACE_COUNT; kind++)
        close_fd(&layer->namespaces[kind]);
    for (size_t i = 0; i < layer->workspace->count; i++) {
        close_fd(&layer->parts[i].upper);
        close_fd(&layer->parts[i].view);
        table_close(&layer->parts[i].settled);
        if (layer->number && !layer->workspace->is_released)
            tree_remove(layer->workspace->top, place_of(layer, i, "").text);
    }
    free(layer);
}
