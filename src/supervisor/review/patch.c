#include "supervisor/review/patch.h"

#include "base/file.h"
#include "base/text.h"
#include "workspace/mirror.h"

#define MAX_PATCHED_SIZE (96 * MEGABYTE)

static bool is_in_git(struct slice path)
{
    while (path.length)
        if (slice_is_any_case(slice_split(&path, '/'), ".git"))
            return true;
    return false;
}

static bool fail_too_large(struct error *error)
{
    fail(error, ERROR_RESULT_LIMIT, "the changed files hold more than the 96 MB that one patch can be made from");
    return with_hint(error, "name the paths to show");
}

/* What has been digested must be what is shown. */
static bool add_contents(struct buffer *input, int top, const struct change *change, mode_t mode, const char *digest,
                         struct error *error)
{
    SCOPED_BUFFER struct buffer contents = {0};
    buffer_append_byte(input, ' ');
    if (mode && !mirror_read(top, change->path, MAX_PATCHED_SIZE, &contents))
        return errno == EFBIG ? fail_too_large(error)
                              : fail_errno(error, ERROR_CONFLICT, "cannot read %s", change->path.data);
    if (mode && *digest && strcmp(digest_of(buffer_slice(&contents)).hex, digest) != 0)
        return fail(error, ERROR_CONFLICT, "the sandbox changed %s as it was being read", change->path.data);
    base64_encode(input, buffer_slice(&contents));
    return input->length <= MAX_PATCHED_SIZE / 3 * 4 || fail_too_large(error);
}

static bool add_change(struct buffer *input, const struct changes *changes, const struct change *change,
                       struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    const struct layer *layer = changes->layer;
    mode_t old = S_ISDIR(change->host_mode) || change->is_hidden ? 0 : change->host_mode;
    mode_t new = S_ISDIR(change->mode) ? 0 : change->mode;
    change_locate(changes, change, &path);
    base64_encode(input,
                  workspace_count_reviewed(layer->workspace) == 1 ? change->path : slice_after(buffer_slice(&path), 1));
    buffer_format(input, " %o %o", old, new);
    if (!add_contents(input, layer->workspace->folders[change->folder].source, change, old, "", error) ||
        !add_contents(input, layer->parts[change->folder].upper, change, new, change->digest.hex, error))
        return false;
    buffer_append_byte(input, '\n');
    return !(input->failed || path.failed) || fail_no_memory(error);
}

static void take_output(void *context, int stream, const char *bytes, size_t length)
{
    if (stream == STDOUT_FILENO)
        buffer_append(context, (struct slice){bytes, length});
}

bool patch_write(struct supervisor *supervisor, const struct changes *changes, struct patch_wish wish,
                 struct buffer *out, struct error *error)
{
    SCOPED_BUFFER struct buffer input = {0};
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer code = {0};
    EACH_CHANGE (change, changes)
        if (change->is_chosen && (!is_in_git(change->path) || (wish.is_brief && change->caution)) &&
            !add_change(&input, changes, change, error))
            return false;
    buffer_format(&path, "%s/patch.py", supervisor->folder);
    if (!input.length || !file_read(buffer_text(&path), MEGABYTE, -1, &code, error))
        return !input.length;
    struct draft request = {0};
    draft_text(&request, "engine", slice_of("wasm"));
    draft_text(&request, "code", buffer_slice(&code));
    draft_text(&request, "stdin", buffer_slice(&input));
    draft_switch(&request, "allow_weaker", wish.allow_weaker);
    draft_amount(&request, "cpu", 120, "s");
    draft_amount(&request, "timeout", 300, "s");
    draft_amount(&request, "ram", 2, "GB");
    draft_amount(&request, "max_output", MAX_FILES_SIZE, "");
    draft_list(&request, "args");
    draft_text(&request, NULL, slice_of(wish.is_brief ? "brief" : "whole"));
    SCOPED_JSON yyjson_doc *document = draft_finish(&request, error);
    if (!document)
        return false;
    __attribute__((cleanup(envelope_free))) struct envelope envelope;
    supervisor_run(supervisor, (struct slice){0},
                   &(struct run_options){
                       .cancel = wish.cancel, take_output, .context = out, .is_own = true, .document = &document},
                   &envelope);
    const struct failure *failure = &envelope.outcome.failure;
    if (!failure->type)
        return out->length < MAX_FILES_SIZE / 2 ? !out->failed || fail_no_memory(error) : fail_too_large(error);
    fail(error, failure->type, "cannot make the patch: %s", buffer_text(&failure->message));
    return with_hint(error, "%s",
                     failure->type == ERROR_UNAVAILABLE ? buffer_text(&failure->hint) : "name fewer paths");
}
