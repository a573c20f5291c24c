#include "supervisor/sandbox/persistence.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/replacement.h"
#include "base/text.h"
#include "supervisor/job.h"
#include "supervisor/sandbox/copy.h"
#include "supervisor/sandbox/copy_back.h"
#include "supervisor/sandbox/layers.h"

#define FROZEN_FILE "frozen"
#define MACHINE_FILE "machine"
#define MEMORY_MAGIC "cloche-memory 1\n"

/* Those are for the opening alone, or are written from what came of them. */
static const char not_copied[] =
    "id code file files stdin entry args input tools packages language engine allowed_files python";

static struct workspace *workspace_of(const struct sandbox *sandbox)
{
    return sandbox->group->spec.private_mounts.workspace;
}

/* A token's settings stay as it gave them, to be held to its policy again. A local caller's paths are made absolute. */
static void write_settings(struct buffer *out, const struct sandbox *sandbox)
{
    const struct sandbox_group *group = sandbox->group;
    const struct spec *spec = &group->spec;
    yyjson_val *given = yyjson_doc_get_root(spec->request.document);
    SCOPED_FREE char *here = realpath(".", NULL);
    buffer_format(out, "{\"language\":\"%s\",\"engine\":\"%s\"", language_name(spec->source.language),
                  group->engine->name);
    yyjson_obj_iter members = yyjson_obj_iter_with(given);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        if (name_is_among(json_text(key), not_copied) &&
            !(group->token && name_is_among(json_text(key), "allowed_files python")))
            continue;
        json_next(out, yyjson_get_str(key));
        json_write_value(out, yyjson_obj_iter_get_val(key));
    }
    if (!group->token && spec->request.mounts.count) {
        json_next(out, "allowed_files");
        mount_wishes_write(out, &spec->request.mounts, here);
    }
    if (!group->token && spec->request.python.length && spec->recipe.python)
        json_put_text(out, "python", slice_of(spec->recipe.python->path));
    if (sandbox->contents.packages.length) {
        json_next(out, "packages");
        buffer_append(out, buffer_slice(&sandbox->contents.packages));
    }
    buffer_append_byte(out, '}');
}

bool persistence_save_settings(const struct sandbox *sandbox, struct error *error)
{
    SCOPED_BUFFER struct buffer out = {0};
    if (!sandbox->is_persistent)
        return true;
    buffer_append_text(&out, "{\"format\":1,\"settings\":");
    write_settings(&out, sandbox);
    buffer_append_text(&out, "}\n");
    return (!out.failed && replacement_write(workspace_of(sandbox)->top, SETTINGS_FILE, buffer_slice(&out), true)) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot keep the sandbox's settings in CLOCHE_HOME");
}

static bool read_file_of(const struct workspace *workspace, const char *name, uint64_t most, struct buffer *contents)
{
    struct error ignored;
    SCOPED_FD int file = openat(workspace->top, name, O_RDONLY | O_CLOEXEC);
    return file >= 0 && file_read_from(file, name, most, -1, contents, &ignored);
}

yyjson_doc *persistence_read_settings(const struct workspace *workspace, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    if (!workspace->is_persistent || !read_file_of(workspace, SETTINGS_FILE, MAX_REQUEST_SIZE, &text)) {
        fail(error, ERROR_NOT_FOUND, "there is no persistent sandbox %s", workspace->id);
        return NULL;
    }
    SCOPED_JSON yyjson_doc *record = json_parse(buffer_slice(&text), SETTINGS_FILE, error);
    yyjson_val *root = yyjson_doc_get_root(record);
    if (slice_is(json_word(yyjson_obj_get(root, "format")), "1") && yyjson_is_obj(yyjson_obj_get(root, "settings")))
        return take_pointer(&record);
    fail(error, ERROR_UNAVAILABLE, "the settings of %s are damaged, or are from a later version of Cloche",
         workspace->id);
    error_set_hint(error, "its files are in %s/*/0/upper", workspace->path.data);
    return NULL;
}

/* Overnight, the copy of a mount that is not private would fall behind the host's folder, and then overwrite it. */
static bool hibernate(struct sandbox *sandbox, struct buffer *state)
{
    struct error ignored;
    struct sandbox_group *group = sandbox->group;
    struct pod *pod = sandbox->contents.pod;
    SCOPED_REPLACEMENT place = replacement_make("machine");
    if (group->spec.grants.mount_count != workspace_of(sandbox)->count || group->spec.request.background ||
        sandbox->has_lost_interpreter || !pod_copy_back(pod, -1, NULL, &ignored) ||
        !replacement_open(&place, workspace_of(sandbox)->top, slice_of(MACHINE_FILE), false) ||
        !replacement_draft_file(&place, 0600))
        return false;
    pod->is_hibernated = true;
    buffer_append(state, (struct slice){(const char *)group->seed, sizeof group->seed});
    return pod->engine->hibernate(pod->container, place.file, &ignored) && fsync(place.file) == 0 &&
           replacement_commit(&place, 0);
}

/* The files are safe whatever becomes of the memory. */
void persistence_save_memory(struct sandbox *sandbox)
{
    SCOPED_BUFFER struct buffer out = {0};
    SCOPED_BUFFER struct buffer state = {0};
    struct error ignored;
    const struct engine *engine = sandbox->group->engine;
    if (sandbox->why_gone || !sandbox->contents.pod->container ||
        !(engine->save ? copy_save(sandbox, &state, &ignored) : engine->hibernate && hibernate(sandbox, &state)))
        return;
    buffer_append_text(&out, MEMORY_MAGIC);
    frame_put_bytes(&out, buffer_slice(&sandbox->group->runtime));
    frame_put_bytes(&out, buffer_slice(&state));
    if (!out.failed && !state.failed && syncfs(workspace_of(sandbox)->top) == 0)
        (void)replacement_write(workspace_of(sandbox)->top, MEMORY_FILE, buffer_slice(&out), true);
}

void persistence_take_memory(const struct run *run, struct buffer *state, int *machine)
{
    SCOPED_BUFFER struct buffer saved = {0};
    struct sandbox_group *group = run->sandbox->group;
    const struct workspace *workspace = workspace_of(run->sandbox);
    bool is_read = read_file_of(workspace, MEMORY_FILE, GIGABYTE + MEGABYTE, &saved);
    SCOPED_FD int file = openat(workspace->top, MACHINE_FILE, O_RDONLY | O_CLOEXEC);
    struct frame fields = {.rest = slice_after(buffer_slice(&saved), strlen(MEMORY_MAGIC))};
    persistence_forget_memory(workspace);
    (void)renameat(workspace->top, SHOWN_FILE, workspace->top, STALE_FILE);
    if (!is_read || !slice_starts(buffer_slice(&saved), MEMORY_MAGIC) ||
        !slice_equals(frame_take_bytes(&fields), buffer_slice(&group->runtime)))
        return;
    struct slice bytes = frame_take_bytes(&fields);
    if (frame_is_spent(&fields) && run->engine->save)
        buffer_append(state, bytes);
    /* Its programs trust the authority that the seed gives. */
    if (frame_is_spent(&fields) && run->engine->hibernate && bytes.length == sizeof group->seed && file >= 0) {
        memcpy(group->seed, bytes.data, bytes.length);
        *machine = take_fd(&file);
    }
}

bool persistence_lend(struct sandbox *sandbox, struct error *error)
{
    struct workspace *workspace = workspace_of(sandbox);
    random_hex(sandbox->pause_id, sizeof sandbox->pause_id);
    if (!replacement_write(workspace->top, FROZEN_FILE, slice_of(sandbox->pause_id), false))
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot write in CLOCHE_HOME");
    workspace_release(workspace, false);
    return true;
}

bool persistence_is_still_frozen(const struct sandbox *sandbox)
{
    SCOPED_BUFFER struct buffer id = {0};
    return read_file_of(workspace_of(sandbox), FROZEN_FILE, KILOBYTE, &id) &&
           slice_is(buffer_slice(&id), sandbox->pause_id);
}

bool persistence_reclaim(struct sandbox *sandbox, struct error *error)
{
    struct workspace *workspace = workspace_of(sandbox);
    if (!workspace_claim(workspace, error))
        return false;
    if (persistence_is_still_frozen(sandbox)) {
        persistence_forget_memory(workspace);
        (void)renameat(workspace->top, SHOWN_FILE, workspace->top, STALE_FILE);
        return layer_reload(sandbox->layer->layer, error);
    }
    workspace_release(workspace, false);
    return fail(error, ERROR_SANDBOX_GONE, "the sandbox has been used elsewhere since it was paused here");
}

void persistence_forget_memory(const struct workspace *workspace)
{
    unlinkat(workspace->top, FROZEN_FILE, 0);
    if (unlinkat(workspace->top, MEMORY_FILE, 0) == 0)
        fsync(workspace->top);
    unlinkat(workspace->top, MACHINE_FILE, 0);
}

bool persistence_end(struct workspace *workspace, struct error *error)
{
    workspace->is_persistent = false;
    if (!workspace_save(workspace, error))
        return false;
    persistence_forget_memory(workspace);
    unlinkat(workspace->top, SETTINGS_FILE, 0);
    workspace_empty_own_folders(workspace);
    return true;
}
