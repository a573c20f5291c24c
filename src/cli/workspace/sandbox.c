#include <fcntl.h>

#include "base/replacement.h"
#include "cli/options.h"
#include "cli/terminal.h"
#include "cli/verbs.h"
#include "supervisor/sandbox/portable.h"
#include "supervisor/sandbox/stored.h"

static const char usage[] = "Usage: cloche sandbox [FLAGS] (list | remove ID | export ID [FILE] | import FILE)\n\n"
                            "Acts on persistent sandboxes. An archive has one's files and its changes to review; - is "
                            "standard input or output.\n"
                            "It brings no limit and no grant: give those to import, with the flags below.\n";

static const char examples[] = "  cloche sandbox list\n"
                               "  cloche sandbox export 3f9a1c22 work.cloche\n"
                               "  cloche sandbox import work.cloche --mount project::/project:review --disk 2GB\n";

static const struct field_use fields[] = {
    {"engine", "wasm, process or vm (the archive's)"},
    {"python"},
    {"packages"},
    {"env_variables"},
    {"timeout"},
    {"cpu"},
    {"ram"},
    {"disk"},
    {"max_processes"},
    {"allow_weaker"},
    {"allowed_files"},
    {"allowed_hosts"},
    {0},
};

struct listing {
    struct buffer out;
    bool as_json;
};

static void list_one(const struct stored_sandbox *sandbox, void *context)
{
    struct listing *listing = context;
    struct buffer *out = &listing->out;
    struct slice token = workspace_token_id(sandbox->workspace);
    struct slice language = json_member(sandbox->settings, "language");
    struct slice engine = json_member(sandbox->settings, "engine");
    const char *state = sandbox->is_open ? "open" : "paused";
    if (listing->as_json) {
        json_next(out, NULL);
        buffer_format(out, "{\"sandbox_id\":\"%s\",\"state\":\"%s\",\"memory\":%s", sandbox->workspace->id, state,
                      sandbox->has_memory ? "true" : "false");
        json_put_text(out, "language", language);
        json_put_text(out, "engine", engine);
        json_put_text(out, "token_id", token);
        json_next(out, "last_used");
        ledger_write_time(out, sandbox->last_used * 1000);
        buffer_append_byte(out, '}');
        return;
    }
    buffer_format(out, "%s  ", sandbox->workspace->id);
    terminal_append_time(out, sandbox->last_used * 1000);
    buffer_format(out, "  %-6s  %.*s on %.*s%s%.*s\n", state, SHOWN(language), SHOWN(engine),
                  token.length ? ", of the token " : "", SHOWN(token));
}

static bool list(bool as_json, struct error *error)
{
    struct listing listing = {.as_json = as_json};
    buffer_append_text(&listing.out, as_json ? "[" : "");
    bool is_listed = stored_sandboxes_visit(list_one, &listing, error);
    buffer_append_text(&listing.out, as_json ? "]\n" : "");
    if (is_listed && !listing.out.length)
        terminal_say("no persistent sandboxes");
    is_listed = is_listed && terminal_print(&listing.out, error);
    buffer_free(&listing.out);
    return is_listed;
}

static bool remove_one(const char *id, struct error *error)
{
    char kept[WORKSPACE_ID_SIZE] = "";
    if (!stored_sandbox_delete(slice_of(id), kept, error))
        return false;
    if (kept[0])
        terminal_say("cloche: its changes to review are still kept: see cloche changes show %.12s", kept);
    return true;
}

static void stream_close(FILE **stream)
{
    if (*stream)
        fclose(*stream);
}

static bool export_to(const char *id, int file, int cancel, struct error *error)
{
    __attribute__((cleanup(stream_close))) FILE *stream = fdopen(fcntl(file, F_DUPFD_CLOEXEC, 0), "w");
    return stream ? sandbox_export(slice_of(id), &(struct archive){stream, cancel}, error)
                  : fail_errno(error, ERROR_UNAVAILABLE, "cannot write the archive");
}

/* A file is whole, or is as it was. */
static bool export(const char *id, struct slice path, int cancel, struct error *error)
{
    if (!path.length || slice_is(path, "-"))
        return (!isatty(STDOUT_FILENO) ||
                fail(error, ERROR_INVALID_REQUEST, "an archive is not for a terminal: name a file after the id")) &&
               export_to(id, STDOUT_FILENO, cancel, error);
    struct slice name = slice_after_last(path, '/');
    SCOPED_BUFFER struct buffer above = {0};
    SCOPED_REPLACEMENT place = replacement_make(NULL);
    buffer_format(&above, "%.*s.", (int)(path.length - name.length), path.data);
    SCOPED_FD int folder = open(buffer_text(&above), O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool is_drafted =
        folder >= 0 && replacement_open(&place, folder, name, false) && replacement_draft_file(&place, 0600);
    if (is_drafted && !export_to(id, place.file, cancel, error))
        return false;
    return (is_drafted && fsync(place.file) == 0 && replacement_commit(&place, 0)) ||
           fail_errno(error, ERROR_INVALID_REQUEST, "cannot write %s", path.data);
}

static bool import(struct supervisor *supervisor, struct command_line *line, struct slice path, bool as_json,
                   struct error *error)
{
    SCOPED_BUFFER struct buffer out = {0};
    struct imported imported = {""};
    FILE *stream = slice_is(path, "-") ? stdin : fopen(path.data, "re");
    if (!stream)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot read %s", path.data);
    yyjson_val *given = command_line_fields(line, error);
    bool is_done =
        given && sandbox_import(supervisor, &(struct archive){stream, line->cancel}, given, &imported, error);
    fclose(stream);
    terminal_append_line(&out, slice_first(buffer_slice(&imported.left_behind), 1000));
    if (is_done && out.length)
        terminal_say("cloche: an archive brings no limit or grant, so this one lacks: %s", out.data);
    buffer_free(&imported.left_behind);
    buffer_clear(&out);
    buffer_format(&out, as_json ? "{\"sandbox_id\":\"%s\"}\n" : "%s\n", imported.id);
    return is_done && terminal_print(&out, error);
}

static bool act(struct supervisor *supervisor, struct command_line *line, bool as_json, struct error *error)
{
    char id[WORKSPACE_ID_SIZE];
    struct slice rest = buffer_slice(&line->words);
    struct slice action = slice_split(&rest, '\0');
    struct slice first = slice_split(&rest, '\0');
    struct slice second = slice_split(&rest, '\0');
    if ((!action.length || slice_is(action, "list")) && !first.length)
        return list(as_json, error);
    if (slice_is(action, "remove") && first.length && !second.length)
        return workspaces_complete(first, id, error) && remove_one(id, error);
    if (slice_is(action, "export") && first.length && !rest.length)
        return workspaces_complete(first, id, error) && export(id, second, line->cancel, error);
    if (slice_is(action, "import") && first.length && !second.length)
        return import(supervisor, line, first, as_json, error);
    return fail(error, ERROR_INVALID_REQUEST, "write cloche sandbox list, remove ID, export ID [FILE] or import FILE");
}

int sandbox_verb(struct supervisor *supervisor, char **words, int cancel)
{
    const char *as_json = NULL;
    const struct option options[] = {{"--json", NULL, "print JSON", &as_json}, {0}};
    __attribute__((cleanup(command_line_free))) struct command_line line = {"sandbox", options, cancel, .uses = fields,
                                                                            .takes_words = true};
    struct error error = {0};
    bool parsed = command_line_parse(&line, words, &error);
    if (line.wants_help)
        return command_line_help(&line, usage, examples);
    return parsed && act(supervisor, &line, as_json, &error) ? 0 : terminal_fail(&error);
}
