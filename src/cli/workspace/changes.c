#include "base/text.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "cli/workspace/reviewing.h"
#include "workspace/forks.h"

static const char usage[] =
    "Usage: cloche changes [FLAGS] [show | apply | discard] [ID] [PATH...]\n\n"
    "Lists the changes that runs and sandboxes have left in review mounts, or acts on one set of them: your latest,\n"
    "unless it is named by its id or the start of that. A change with a caution is applied only if its path is "
    "named.\n";

static const char examples[] = "  cloche changes show\n"
                               "  cloche changes show 3f9a1c22 > fix.patch\n"
                               "  cloche changes apply 3f9a1c22 src/main.py\n";

static void write_entry(struct buffer *out, const struct kept *kept, const struct error *error, bool as_json)
{
    const struct workspace *workspace = kept->workspace;
    size_t count = changes_count_listed(&kept->changes);
    if (as_json) {
        json_next(out, NULL);
        buffer_format(out, "{\"id\":\"%s\",\"count\":%zu", workspace->id, count);
        json_put_text(out, "error", slice_of(error->message));
        json_put_text(out, "token_id", workspace_token_id(workspace));
        buffer_append_text(out, ",\"folders\":[");
    } else {
        buffer_format(out, "%.12s  ", workspace->id);
        terminal_append_time(out, workspace_last_used(workspace) * 1000);
        buffer_format(out, "  %-16.*s  %zu change%s to",
                      SHOWN(workspace->token.length ? workspace_token_id(workspace) : slice_of("local")), count,
                      count == 1 ? "" : "s");
    }
    for (size_t i = 0; i < workspace->count; i++) {
        struct slice host = buffer_slice(&workspace->folders[i].host);
        if (host.length && as_json) {
            json_next(out, NULL);
            json_write_string(out, host);
        } else if (host.length) {
            buffer_append_byte(out, ' ');
            terminal_append_line(out, host);
        }
    }
    buffer_append_text(out, !as_json && error->type ? ": " : "");
    terminal_append_line(out, slice_of(as_json ? "" : error->message));
    buffer_append_text(out, as_json ? "]}" : "\n");
}

static bool list(bool as_json, struct error *error)
{
    SCOPED_BUFFER struct buffer ids = {0};
    SCOPED_BUFFER struct buffer out = {0};
    if (!workspaces_list(&ids, error))
        return false;
    buffer_append_text(&out, as_json ? "[" : "");
    for (struct slice rest = buffer_slice(&ids); rest.length;) {
        struct error fault = {0};
        SCOPED_KEPT kept = {0};
        bool is_read = kept_open(&kept, slice_split(&rest, '\0'), true, &fault);
        if (is_read ? changes_count_listed(&kept.changes) > 0 : kept.workspace && fault.type != ERROR_BUSY)
            write_entry(&out, &kept, is_read ? &(struct error){0} : &fault, as_json);
        else if (!kept.workspace && fault.type != ERROR_NOT_FOUND)
            terminal_fail(&fault);
    }
    buffer_append_text(&out, as_json ? "]\n" : "");
    if (!out.length)
        terminal_say("no changes are kept");
    return terminal_print(&out, error);
}

/* Four or more hexadecimal digits are an id. A path that looks like one can start with ./ */
static bool open_named(struct kept *kept, struct slice *words, struct error *error)
{
    char id[WORKSPACE_ID_SIZE];
    struct slice rest = *words;
    struct slice first = slice_split(&rest, '\0');
    if (first.length < 4 || strspn(first.data, "0123456789abcdef") < first.length)
        return kept_open_latest(kept, error);
    *words = rest;
    return workspaces_complete(first, id, error) && kept_open(kept, slice_of(id), false, error);
}

static bool act(struct reviewing *reviewing, struct slice words, struct error *error)
{
    SCOPED_KEPT kept = {0};
    SCOPED_BUFFER struct buffer paths = {0};
    struct slice action = slice_split(&words, '\0');
    review_step *step = slice_is(action, "show")      ? reviewing_show
                        : slice_is(action, "apply")   ? reviewing_apply
                        : slice_is(action, "discard") ? reviewing_discard
                                                      : NULL;
    if (!step)
        return fail(error, ERROR_INVALID_REQUEST, "cloche changes can show, apply or discard, but not %.*s",
                    SHOWN(action));
    if (!open_named(&kept, &words, error)) {
        /* Changes that cannot be read, as to a folder that has gone, can still be given up. */
        if (step != reviewing_discard || words.length || !kept.layer || kept.workspace->is_persistent)
            return false;
        terminal_say("cloche: discarded %s", kept.workspace->id);
        kept.workspace->is_kept = false;
        return true;
    }
    buffer_append_byte(&paths, '[');
    while (words.length) {
        json_next(&paths, NULL);
        json_write_string(&paths, slice_split(&words, '\0'));
    }
    buffer_append_byte(&paths, ']');
    SCOPED_JSON yyjson_doc *document = json_parse(buffer_slice(&paths), "the paths", error);
    reviewing->paths = yyjson_arr_size(yyjson_doc_get_root(document)) ? yyjson_doc_get_root(document) : NULL;
    return document && step(reviewing, &kept, error);
}

int changes_verb(struct supervisor *supervisor, char **words, int cancel)
{
    const char *as_json = NULL;
    const char *allow_weaker = NULL;
    const struct option options[] = {
        {"--json", NULL, "print JSON: for show, the list of changes in place of the patch", &as_json},
        {"--allow-weaker", NULL, "make the patch even if there is no Landlock", &allow_weaker},
        {0},
    };
    __attribute__((cleanup(command_line_free))) struct command_line line = {"changes", options, cancel, true,
                                                                            .takes_words = true};
    struct error error = {0};
    bool is_done = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    struct reviewing reviewing = {supervisor, cancel, allow_weaker, as_json};
    is_done = is_done && workspaces_rescue_forks(&error) &&
              (line.words.length ? act(&reviewing, buffer_slice(&line.words), &error) : list(as_json, &error));
    return is_done ? 0 : terminal_fail(&error);
}
