#include "supervisor/sandbox/portable.h"

#include "base/text.h"
#include "model/units.h"
#include "supervisor/sandbox/persistence.h"
#include "supervisor/sandbox/sandbox.h"
#include "workspace/mirror.h"

#define BLOCK_SIZE 4096

/* Those can hold a secret, or tell of this machine. */
#define NOT_EXPORTED "env_variables allowed_files python default_python persist"

static void write_head(struct buffer *out, const struct workspace *workspace, yyjson_val *settings)
{
    buffer_append_text(out, "{\"settings\":{");
    yyjson_obj_iter members = yyjson_obj_iter_with(settings);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        if (!name_is_among(json_text(key), NOT_EXPORTED)) {
            json_next(out, yyjson_get_str(key));
            json_write_value(out, yyjson_obj_iter_get_val(key));
        }
    }
    buffer_append_text(out, "},\"folders\":[");
    for (size_t i = 0; i < workspace->count; i++) {
        json_next(out, NULL);
        buffer_format(out, "{\"review\":%s", workspace->folders[i].host.length ? "true" : "false");
        json_put_text(out, "guest", buffer_slice(&workspace->folders[i].guest));
        buffer_append_byte(out, '}');
    }
    buffer_append_text(out, "]}");
}

bool sandbox_export(struct slice id, struct archive *archive, struct error *error)
{
    SCOPED_BUFFER struct buffer head = {0};
    SCOPED_WORKSPACE workspace = workspace_open(id, false, error);
    SCOPED_JSON yyjson_doc *record = workspace ? persistence_read_settings(workspace, error) : NULL;
    SCOPED_LAYER layer = record ? layer_open(workspace, error) : NULL;
    SCOPED_CHANGES changes = {0};
    if (!layer || !changes_find(&changes, layer, true, error) || !changes_check_whole(&changes, error))
        return false;
    write_head(&head, workspace, yyjson_obj_get(yyjson_doc_get_root(record), "settings"));
    return (!head.failed || fail_no_memory(error)) && archive_write(archive, buffer_slice(&head), &changes, error);
}

static void write_settings(struct buffer *out, yyjson_val *given, yyjson_val *archived, struct buffer *left_behind)
{
    buffer_append_text(out, "{\"persist\":true");
    yyjson_obj_iter members = yyjson_obj_iter_with(given);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        json_next(out, yyjson_get_str(key));
        json_write_value(out, yyjson_obj_iter_get_val(key));
    }
    members = yyjson_obj_iter_with(archived);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        struct buffer *to =
            slice_is(json_text(key), "language") || slice_is(json_text(key), "engine") ? out : left_behind;
        if (yyjson_obj_getn(given, json_text(key).data, json_text(key).length))
            continue;
        json_next(to, NULL);
        json_write_value(to, key);
        buffer_append_byte(to, ':');
        json_write_value(to, yyjson_obj_iter_get_val(key));
    }
    buffer_append_byte(out, '}');
}

/* Returns its `disk`, or 0. */
static uint64_t make_empty(struct supervisor *supervisor, struct slice settings, int cancel, char *id,
                           struct error *error)
{
    __attribute__((cleanup(envelope_free))) struct envelope envelope = {0};
    struct sandbox *sandbox = sandbox_open(supervisor, settings, &(struct run_options){.cancel = cancel}, &envelope);
    const struct failure *failure = &envelope.outcome.failure;
    if (!sandbox) {
        fail(error, failure->type, "%s", buffer_text(&failure->message));
        return with_hint(error, "%s", buffer_text(&failure->hint));
    }
    uint64_t disk = larger(sandbox_settings(sandbox)->limits.disk, 1);
    memcpy(id, sandbox_id(sandbox), WORKSPACE_ID_SIZE);
    sandbox_free(sandbox);
    return disk;
}

/* Returns the workspace's folder that stands for the archive's, or -1. */
static int match_folder(const struct workspace *workspace, yyjson_val *archived, struct error *error)
{
    struct slice guest = json_member(archived, "guest");
    bool is_reviewed = yyjson_is_true(yyjson_obj_get(archived, "review"));
    for (size_t i = 0; i < workspace->count; i++)
        if (slice_equals(buffer_slice(&workspace->folders[i].guest), guest) &&
            is_reviewed == (workspace->folders[i].host.length > 0))
            return (int)i;
    fail(error, ERROR_INVALID_REQUEST, "the archive has changes to %.*s, where the new sandbox has no review mount",
         SHOWN(guest));
    error_set_hint(error, "name this machine's copy of that folder: --mount FOLDER::%.*s:review", SHOWN(guest));
    return -1;
}

/* Otherwise applying it later would overwrite something that its maker never saw. */
static bool check_base(const struct workspace_folder *folder, const struct archive_entry *entry, struct error *error)
{
    struct digest base = archive_base(folder->source, buffer_slice(&entry->path));
    if (base.hex[0] && (strcmp(base.hex, entry->base.hex) == 0 || (!entry->mode && strcmp(base.hex, "none") == 0) ||
                        (S_ISDIR(entry->mode) && strcmp(base.hex, "folder") == 0)))
        return true;
    fail(error, ERROR_CONFLICT, "%s/%.300s is not as it was where the sandbox changed it", folder->host.data,
         entry->path.data);
    return with_hint(error, "mount a copy of the folder as it was there, such as a checkout of the same commit");
}

/* A folder that the archive removes may hold more here than it did there. */
static bool check_removals(struct layer *layer, size_t named, struct error *error)
{
    SCOPED_CHANGES changes;
    size_t count = 0;
    if (!changes_find(&changes, layer, false, error))
        return false;
    EACH_CHANGE (change, &changes)
        count += change->kind == CHANGE_REMOVED;
    if (count <= named)
        return true;
    fail(error, ERROR_CONFLICT, "a folder that the sandbox has removed holds files here that it never saw");
    return with_hint(error, "mount a copy of the folder as it was there, such as a checkout of the same commit");
}

static bool extract_all(struct archive *archive, yyjson_val *folders, struct layer *layer, uint64_t disk,
                        struct error *error)
{
    struct archive_entry entry = {0};
    uint64_t spent = 0;
    size_t removals = 0;
    bool is_sound = true;
    while (is_sound && archive_read_entry(archive, &entry, error)) {
        int folder = match_folder(layer->workspace, yyjson_arr_get(folders, entry.folder), error);
        spent = add_saturating(spent, larger(entry.size, BLOCK_SIZE));
        if (folder >= 0 && spent > disk) {
            fail(error, ERROR_INVALID_REQUEST, "the archive holds more than the sandbox's disk of %s",
                 units_show_size(disk).text);
            error_set_hint(error, "give it more with --disk");
        }
        is_sound = folder >= 0 && spent <= disk && check_base(&layer->workspace->folders[folder], &entry, error) &&
                   archive_extract(archive, &entry, layer->parts[folder].view, error);
        removals += is_sound && !entry.mode &&
                    mirror_stamp(layer->workspace->folders[folder].source, buffer_slice(&entry.path)) != STAMP_ABSENT;
    }
    buffer_free(&entry.path);
    return is_sound && !error->type && check_removals(layer, removals, error);
}

bool sandbox_import(struct supervisor *supervisor, struct archive *archive, yyjson_val *given,
                    struct imported *imported, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_BUFFER struct buffer settings = {0};
    SCOPED_JSON yyjson_doc *document =
        archive_read_head(archive, &text, error) ? json_parse(buffer_slice(&text), "the archive's head", error) : NULL;
    yyjson_val *head = yyjson_doc_get_root(document);
    write_settings(&settings, given, yyjson_obj_get(head, "settings"), &imported->left_behind);
    uint64_t disk = head && (!settings.failed || fail_no_memory(error))
                        ? make_empty(supervisor, buffer_slice(&settings), archive->cancel, imported->id, error)
                        : 0;
    SCOPED_WORKSPACE workspace = disk ? workspace_open(slice_of(imported->id), false, error) : NULL;
    SCOPED_LAYER layer = NULL;
    if (!workspace)
        return false;
    /* It is no sandbox until it is whole, even if this process is killed. */
    workspace->is_kept = false;
    persistence_forget_memory(workspace);
    workspace_unlist(workspace);
    return workspace->is_kept =
               layers_mount(workspace, 0, 1, supervisor->folder, &layer, error) &&
               extract_all(archive, yyjson_obj_get(head, "folders"), layer, disk, error) &&
               (syncfs(workspace->top) == 0 || fail_errno(error, ERROR_UNAVAILABLE, "cannot write in CLOCHE_HOME")) &&
               workspace_save(workspace, error);
}
