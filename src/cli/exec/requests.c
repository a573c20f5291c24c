#include "cli/exec/requests.h"

#include "base/text.h"
#include "cli/exec/host_terminal.h"
#include "ledger/home.h"
#include "model/request/draft.h"
#include "model/request/mounts.h"

/* Where the folder is seen if its own path is one of the sandbox's. */
#define OTHER_PLACE "/project"
#define TEN_YEARS 87600 /* in hours */

/* Every Linux describes these, the vm engine's image too. Any other terminal gets the sandbox's own TERM. */
#define COMMON_TERMINALS "dumb linux screen screen-256color tmux tmux-256color vt100 vt220 xterm"

/* The current folder. */
struct project {
    struct slice host;
    struct slice guest;
    struct buffer programs; /* the entries of PATH that are in it, as the command sees them, each with a colon */
    struct buffer python;   /* the one for the sandbox, if that is not left to PATH */
};

static void project_free(struct project *project)
{
    buffer_free(&project->programs);
    buffer_free(&project->python);
}

static yyjson_val *given(const struct exec_wishes *wishes, const char *field)
{
    yyjson_val *flag = yyjson_obj_get(wishes->flags, field);
    return flag ? flag : yyjson_obj_get(wishes->policy, field);
}

static void add_items(struct draft *draft, yyjson_val *list)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(list);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        draft_value(draft, NULL, item);
}

static bool check_folder(struct slice folder, struct error *error)
{
    SCOPED_BUFFER struct buffer home = {0};
    if (slice_is(folder, "/"))
        fail(error, ERROR_INVALID_REQUEST, "the current folder is /, which would show the command every file");
    else if (home_find(&home) && path_is_within(buffer_slice(&home), folder))
        fail(error, ERROR_INVALID_REQUEST, "the current folder holds Cloche's own state, in %s", home.data);
    else
        return true;
    return with_hint(error, "run this from a project's own folder");
}

/* At its own path, where scripts' first lines, a compiler's messages and an editable install's links all stay true. */
static struct slice place_of(struct slice folder)
{
    static const char *const taken[] = {"/bin",  "/dev",  "/etc", "/lib",        "/lib64",
                                        "/proc", "/sbin", "/usr", "/opt/cloche", "/opt/packages"};
    bool is_taken = slice_is(folder, "/tmp") || slice_is(folder, "/sandbox") || slice_is(folder, "/opt");
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        is_taken |= path_is_within(folder, slice_of(taken[i]));
    return is_taken || !utf8_is_valid(folder) ? slice_of(OTHER_PLACE) : folder;
}

/* False unless `path` is in the project. A virtual environment there gives the Python that it was made from. */
static bool take_programs(struct project *project, const char *path)
{
    SCOPED_FREE char *folder = realpath(path, NULL);
    if (!folder || !path_is_within(slice_of(folder), project->host))
        return false;
    buffer_append(&project->programs, project->guest);
    buffer_format(&project->programs, "%s:", folder + project->host.length);
    SCOPED_BUFFER struct buffer link = {0};
    buffer_format(&link, "%s/python3", folder);
    SCOPED_FREE char *python = realpath(buffer_text(&link), NULL);
    if (python && !project->python.length && !path_is_within(slice_of(python), project->host) &&
        slice_starts(slice_after_last(slice_of(python), '/'), "python")) {
        buffer_append_text(&project->python, python);
        setenv("PYTHONNOUSERSITE", "1", 1);
    }
    return true;
}

/* It is a virtual environment, or a program in one, or neither. */
static void take_named_python(struct project *project, struct slice name)
{
    struct slice last = slice_after_last(name, '/');
    bool is_program = slice_starts(last, "python") && last.length < name.length;
    SCOPED_BUFFER struct buffer folder = {0};
    buffer_append(&folder, slice_first(name, name.length - (is_program ? last.length : 0)));
    buffer_append_text(&folder, is_program ? "" : "/bin");
    if (name.length && !take_programs(project, buffer_text(&folder)))
        buffer_append(&project->python, name);
}

/* The Python is run on the host, to ask where it lives. So it is never one from the project, which an earlier command
 * may have written. The command finds those through the mount. */
static bool find_programs(struct project *project, struct slice named_python)
{
    SCOPED_BUFFER struct buffer others = {0};
    take_named_python(project, named_python);
    for (struct slice rest = slice_of(getenv("PATH")); rest.length;) {
        SCOPED_BUFFER struct buffer entry = {0};
        buffer_append(&entry, slice_split(&rest, ':'));
        if (slice_starts(buffer_slice(&entry), "/") && !take_programs(project, entry.data))
            buffer_format(&others, "%s%s", others.length ? ":" : "", entry.data);
    }
    return !others.failed && !project->programs.failed && !project->python.failed &&
           setenv("PATH", buffer_text(&others), 1) == 0;
}

/* Scratch space is memory too. A virtual machine takes longer to start the more it has. */
static void add_limits(struct draft *settings, const struct exec_wishes *wishes)
{
    bool is_machine = slice_is_any_case(json_text(given(wishes, "engine")), "vm");
    uint64_t memory = is_machine ? 0 : (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    memory = smaller(memory, 2048 * GIGABYTE) / MEGABYTE;
    const struct {
        const char *field;
        uint64_t number;
        const char *unit;
    } defaults[] = {
        {"ram", larger(memory / 2, 2048), "MB"},
        {"disk", larger(memory / 4, 1024), "MB"},
        {"max_processes", 4096, ""},
        {"total_cpu", TEN_YEARS, "h"},
        {"max_requests", 1000000, ""},
        {"requests_per_second", 1000, ""},
        {"max_sent", 4, "GB"},
        {"max_received", 64, "GB"},
    };
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        if (given(wishes, defaults[i].field))
            draft_value(settings, defaults[i].field, given(wishes, defaults[i].field));
        else
            draft_amount(settings, defaults[i].field, defaults[i].number, defaults[i].unit);
    draft_amount(settings, "idle_timeout", TEN_YEARS, "h");
}

static void draft_settings(struct draft *settings, const struct exec_wishes *wishes, const struct project *project)
{
    static const char *const passed[] = {"engine", "packages", "allow_weaker", "allowed_hosts", "ports"};
    for (size_t i = 0; i < COUNT_OF(passed); i++)
        draft_value(settings, passed[i], yyjson_obj_get(wishes->flags, passed[i]));
    draft_text(settings, "language", slice_of("shell"));
    if (project->python.length)
        draft_text(settings, "python", buffer_slice(&project->python));
    add_limits(settings, wishes);

    SCOPED_BUFFER struct buffer mount = {0};
    buffer_format(&mount, ".::%.*s:%s", (int)project->guest.length, project->guest.data, wishes->mode);
    draft_list(settings, "allowed_files");
    add_items(settings, given(wishes, "allowed_files"));
    draft_text(settings, NULL, buffer_slice(&mount));

    struct slice terminal = slice_of(getenv("TERM"));
    draft_list(settings, "env_variables");
    if (wishes->has_terminal)
        draft_text(settings, NULL, slice_of("COLORTERM"));
    if (wishes->has_terminal && slice_equals(terminal, text_nearest(terminal, COMMON_TERMINALS)))
        draft_text(settings, NULL, slice_of("TERM"));
    add_items(settings, given(wishes, "env_variables"));
}

static void draft_command(struct draft *command, const struct exec_wishes *wishes, const struct project *project)
{
    const char *const widening[] = {"/bin/sh", "-c", "PATH=$1$PATH; shift; exec \"$@\"", "cloche",
                                    buffer_text(&project->programs)};
    draft_list(command, "command");
    for (size_t i = 0; project->programs.length && i < COUNT_OF(widening); i++)
        draft_text(command, NULL, slice_of(widening[i]));
    add_items(command, yyjson_obj_get(wishes->flags, "args"));
    draft_text(command, "cwd", project->guest);
    /* A spawned process has only the limits on time that its own request gives. */
    draft_value(command, "timeout", given(wishes, "timeout"));
    draft_value(command, "cpu", given(wishes, "cpu"));
    if (wishes->has_terminal) {
        struct winsize size = host_terminal_size();
        draft_switch(command, "pty", true);
        draft_amount(command, "columns", size.ws_col, "");
        draft_amount(command, "rows", size.ws_row, "");
    }
}

static bool write_draft(struct draft *draft, struct buffer *out, struct error *error)
{
    SCOPED_JSON yyjson_doc *document = draft_finish(draft, error);
    json_write_value(out, yyjson_doc_get_root(document));
    return document && (!out->failed || fail_no_memory(error));
}

bool exec_write_requests(const struct exec_wishes *wishes, struct buffer *settings, struct buffer *command,
                         struct error *error)
{
    SCOPED_FREE char *folder = realpath(".", NULL);
    if (!folder)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot find the current folder");
    if (!check_folder(slice_of(folder), error))
        return false;
    __attribute__((cleanup(project_free))) struct project project = {slice_of(folder), place_of(slice_of(folder))};
    if (!find_programs(&project, json_text(given(wishes, "python"))))
        return fail_no_memory(error);
    SCOPED_DRAFT struct draft for_sandbox = {0};
    SCOPED_DRAFT struct draft for_command = {0};
    draft_settings(&for_sandbox, wishes, &project);
    draft_command(&for_command, wishes, &project);
    return write_draft(&for_sandbox, settings, error) && write_draft(&for_command, command, error);
}
