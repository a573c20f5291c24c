/* A line that starts in the first column, or with two spaces and no margin, is Cloche's own, and holds nothing that a
 * request could have written but numbers and digests. */
#include "cli/authority/plan_view.h"

#include "base/text.h"
#include "cli/authority/quote.h"
#include "model/units.h"
#include "model/value.h"
#include "supervisor/plans/subject.h"
#include "supervisor/plans/tree.h"

struct view {
    struct buffer *out;
    yyjson_val *subject;
    yyjson_val *grants;
    enum language language;
    size_t code_lines;
    size_t files_shown;
    size_t unshown; /* files and other parts whose contents the person has not been given */
};

static uint64_t number_of(yyjson_val *value)
{
    uint64_t number = 0;
    return units_parse_count(json_word(value), &number) ? number : 0;
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* For a name, in which a line end must not look like the start of another. */
static void quote_name(struct buffer *out, struct slice name)
{
    SCOPED_BUFFER struct buffer line = {0};
    buffer_append(&line, name);
    text_replace(&line, slice_of("\n"), slice_of("\\u000a"));
    quote_text(out, buffer_slice(&line));
    out->failed |= line.failed;
}

static void show_value(struct view *view, const char *title, yyjson_val *value)
{
    SCOPED_BUFFER struct buffer json = {0};
    if (!value || yyjson_is_null(value))
        return;
    json_write_value(&json, value);
    buffer_format(view->out, "\n%s\n", title);
    quote_text(view->out, buffer_slice(&json));
    view->out->failed |= json.failed;
}

static void leave_out(struct view *view, struct slice bytes, const char *why)
{
    buffer_format(view->out, "  NOT SHOWN: %s, of %zu bytes, with SHA-256\n  %s\n", why, bytes.length,
                  digest_of(bytes).hex);
    view->unshown++;
}

static bool show_contents(struct view *view, struct slice bytes, enum language language)
{
    if (!plan_is_shown(bytes, language)) {
        leave_out(view, bytes, utf8_is_valid(bytes) && !slice_has(bytes, '\0') ? "a long text" : "binary data");
        return false;
    }
    buffer_append_text(view->out, bytes.length ? "  which holds:\n" : "  which is empty\n");
    quote_source(view->out, bytes, language);
    return true;
}

static bool show_files(struct view *view, const char *key, const char *title, bool are_modules, struct error *error)
{
    SCOPED_BUFFER struct buffer json = {0};
    if (!plan_store_get(yyjson_obj_get(view->subject, key), &json, error))
        return false;
    SCOPED_JSON yyjson_doc *document = json.length ? json_parse(buffer_slice(&json), "the plan's files", error) : NULL;
    yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_doc_get_root(document));
    for (yyjson_val *name = NULL; (name = yyjson_obj_iter_next(&members));) {
        SCOPED_BUFFER struct buffer bytes = {0};
        if (!value_read_bytes(yyjson_obj_iter_get_val(name), &bytes) || bytes.failed)
            return fail_no_memory(error);
        buffer_format(view->out, "\n%s %zu of %zu\n", title, members.idx, members.max);
        quote_name(view->out, json_text(name));
        enum language language = plan_language_of_file(json_text(name));
        view->files_shown +=
            show_contents(view, buffer_slice(&bytes), are_modules && !language ? view->language : language);
    }
    return document || json.length == 0;
}

static void show_entry(struct view *view, struct plan_entry entry)
{
    SCOPED_BUFFER struct buffer line = {0};
    bool is_file = entry.kind == 'f' || entry.kind == 'x';
    buffer_format(&line, "%-7s %10.*s  %s", plan_entry_kind(entry), is_file ? (int)entry.size.length : 0,
                  entry.size.data, entry.path.data);
    if (entry.kind == 'l')
        buffer_format(&line, " -> %s", entry.detail.data);
    quote_name(view->out, buffer_slice(&line));
    view->out->failed |= line.failed;
    view->unshown += is_file;
}

static bool show_mounts(struct view *view, struct error *error)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_obj_get(view->grants, "mounts"));
    for (yyjson_val *mount = NULL; (mount = yyjson_arr_iter_next(&items));) {
        SCOPED_BUFFER struct buffer path = {0};
        SCOPED_BUFFER struct buffer listing = {0};
        if (!plan_store_get_tree(mount, -1, &path, &listing, error))
            return false;
        buffer_format(view->out, "\nRead-only folder %zu of %zu\n", items.idx, items.max);
        quote_name(view->out, json_member(mount, "guest"));
        buffer_append_text(view->out, "  whose files are NOT SHOWN, and can be read in:\n");
        quote_name(view->out, buffer_slice(&path));
        buffer_append_text(view->out, listing.length ? "  They are:\n" : "  It is empty.\n");
        for (struct slice rest = buffer_slice(&listing); rest.length;)
            show_entry(view, plan_tree_next(&rest));
    }
    return true;
}

static bool show_part(struct view *view, const char *key, const char *title, bool is_data, struct error *error)
{
    SCOPED_BUFFER struct buffer bytes = {0};
    if (!plan_store_get(yyjson_obj_get(view->subject, key), &bytes, error))
        return false;
    if (bytes.length == 0)
        return true;
    buffer_format(view->out, "\n%s\n", title);
    if (is_data)
        show_contents(view, buffer_slice(&bytes), LANGUAGE_UNKNOWN);
    else
        quote_text(view->out, buffer_slice(&bytes));
    return true;
}

static bool show_code(struct view *view, struct error *error)
{
    SCOPED_BUFFER struct buffer code = {0};
    if (!plan_store_get(yyjson_obj_get(view->subject, "code"), &code, error))
        return false;
    buffer_append_text(view->out, "\nThe code, named\n");
    quote_name(view->out, json_member(view->subject, "name"));
    if (view->language == LANGUAGE_WASM) {
        leave_out(view, buffer_slice(&code), "a wasm module");
        return true;
    }
    buffer_append_text(view->out, "  which is:\n");
    view->code_lines = quote_source(view->out, buffer_slice(&code), view->language);
    return true;
}

static void show_runtime(const struct view *view)
{
    yyjson_val *runtime = yyjson_obj_get(view->subject, "runtime");
    SCOPED_BUFFER struct buffer lines = {0};
    buffer_format(&lines, "cloche %.*s\n", SHOWN(json_member(runtime, "cloche")));
    yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_obj_get(runtime, "sha256"));
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));)
        buffer_format(&lines, "%-15.*s %.32s\n", SHOWN(json_text(key)), json_text(yyjson_obj_iter_get_val(key)).data);
    buffer_format(&lines, "%-15s %.32s\n", "policy", json_member(view->grants, "policy").data);
    buffer_append_text(view->out, "The runtime and the policy, by the start of each SHA-256\n");
    quote_text(view->out, buffer_slice(&lines));
}

static void show_limits(const struct view *view)
{
    SCOPED_BUFFER struct buffer lines = {0};
    yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_obj_get(view->subject, "limits"));
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        yyjson_val *value = yyjson_obj_iter_get_val(key);
        struct slice name = json_text(key);
        struct units_text size = units_show_size(number_of(value));
        bool is_size = slice_equals(name, text_nearest(name, "ram disk max_output max_sent max_received"));
        struct slice word = is_size                 ? slice_of(size.text)
                            : yyjson_is_null(value) ? slice_of("no cap")
                                                    : json_word(value);
        buffer_format(&lines, "%-20.*s %.*s\n", SHOWN(name), SHOWN(word));
    }
    buffer_append_text(view->out, "\nLimits\n");
    quote_text(view->out, buffer_slice(&lines));
}

/* Each item, or its `member`, up to any `end`. Returns how many there are. */
static size_t show_list(const struct view *view, const char *title, const char *key, const char *member, char end)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_obj_get(view->grants, key));
    if (items.max)
        buffer_format(view->out, "%s\n", title);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        struct slice text = member ? json_member(item, member) : json_text(item);
        quote_name(view->out, end ? slice_split(&text, end) : text);
    }
    return items.max;
}

/* It ends in counts, so that no list, however long, can push another out of sight. */
static void show_summary(const struct view *view)
{
    struct buffer *out = view->out;
    yyjson_val *wallet = yyjson_obj_get(view->grants, "wallet");
    buffer_format(out, "\nIf you approve, this runs once%s, and may\n",
                  yyjson_is_obj(yyjson_obj_get(view->subject, "tests")) ? " FOR EACH OF ITS TESTS" : "");
    size_t packages = show_list(view, "  import the packages:", "packages", NULL, 0);
    show_list(view, "  import, though it is pure:", "allowed_imports", NULL, 0);
    size_t variables = show_list(view, "  see the variables:", "env_variables", NULL, '=');
    size_t mounts = show_list(view, "  read copies of the folders:", "mounts", "guest", 0);
    size_t hosts = show_list(view, "  reach the hosts:", "allowed_hosts", NULL, 0);
    size_t secrets = show_list(view, "  use the secrets:", "secrets", NULL, 0);
    size_t tools = show_list(view, "  call the tools:", "tools", NULL, 0);
    if (yyjson_is_obj(wallet)) {
        SCOPED_BUFFER struct buffer json = {0};
        json_write_value(&json, wallet);
        buffer_append_text(out, "  spend from the wallet:\n");
        quote_text(out, buffer_slice(&json));
        out->failed |= json.failed;
    }
    if (!(packages || variables || mounts || hosts || secrets || tools || yyjson_is_obj(wallet)))
        buffer_append_text(out, "  only compute: nothing is granted\n");
    buffer_format(out, "In all: %zu line%s of %s on the %s engine, and %zu other file%s shown.\n", view->code_lines,
                  plural(view->code_lines), language_name(view->language),
                  engine_word(engine_from_word(json_member(view->subject, "engine"))), view->files_shown,
                  plural(view->files_shown));
    if (view->unshown)
        buffer_format(out, "NOT SHOWN: what %zu file%s, which the code could run.\n", view->unshown,
                      view->unshown == 1 ? " holds" : "s hold");
    if (yyjson_is_true(yyjson_obj_get(view->grants, "allow_weaker")))
        buffer_append_text(out, "WEAKER: it may run without Landlock or namespaces.\n");
    buffer_format(
        out, "Grants: %zu host%s, %zu tool%s, %zu secret%s, %zu folder%s, %zu variable%s, %zu package%s, %s.\n", hosts,
        plural(hosts), tools, plural(tools), secrets, plural(secrets), mounts, plural(mounts), variables,
        plural(variables), packages, plural(packages), yyjson_is_obj(wallet) ? "a wallet" : "no wallet");
}

bool plan_view_write(struct buffer *out, yyjson_val *subject, struct error *error)
{
    struct view view = {out, subject, yyjson_obj_get(subject, "grants"),
                        language_from_word(json_member(subject, "language"))};
    if (!plan_subject_check(subject, error))
        return false;
    if (!view.language || engine_from_word(json_member(subject, "engine")) == ENGINE_COUNT)
        return fail(error, ERROR_CONFLICT, "the plan has a language or an engine that this Cloche lacks");
    show_runtime(&view);
    if (!show_mounts(&view, error))
        return false;
    show_list(&view, "\nVariables", "env_variables", NULL, 0);
    show_value(&view, "Its id", yyjson_obj_get(subject, "id"));
    show_value(&view, "Seed", yyjson_obj_get(subject, "seed"));
    show_value(&view, "What its tasks ask for, from capsule.toml", yyjson_obj_get(subject, "task_defaults"));
    if (!show_part(&view, "stdin", "Standard input", true, error) ||
        !show_part(&view, "input", "Input", false, error) || !show_part(&view, "args", "Arguments", false, error) ||
        !show_part(&view, "tests", "Tests, for each of which the code runs again", false, error) ||
        !show_files(&view, "files", "Copied file", false, error) ||
        !show_files(&view, "imports", "Imported module", true, error) || !show_code(&view, error))
        return false;
    show_value(&view, "The function that is then called", yyjson_obj_get(subject, "entry"));
    show_limits(&view);
    show_summary(&view);
    return !out->failed || fail_no_memory(error);
}
