#include "cli/saving.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/terminal.h"
#include "model/units.h"
#include "model/value.h"

#define MOST_LISTED 10
#define NEW_FILE (O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC)
#define OWN_FOLDER (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

static const struct {
    const char *mime;
    const char *extension;
} extensions[] = {
    {"image/png", "png"},  {"image/jpeg", "jpg"},    {"image/gif", "gif"},       {"image/webp", "webp"},
    {"text/html", "html"}, {"image/svg+xml", "svg"}, {"text/markdown", "md"},    {"text/latex", "tex"},
    {"text/csv", "csv"},   {"audio/wav", "wav"},     {"application/pdf", "pdf"}, {"application/json", "json"},
};

static const char *extension_of(struct slice mime)
{
    for (size_t i = 0; i < COUNT_OF(extensions); i++)
        if (slice_is(mime, extensions[i].mime))
            return extensions[i].extension;
    return slice_ends(mime, "+json") ? "json" : mime_is_text(mime) ? "txt" : "bin";
}

bool saving_open(struct saving *saving, const char *path, struct error *error)
{
    bool is_there = mkdir(path, 0777) == 0 || errno == EEXIST;
    SCOPED_FD int folder = is_there ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder < 0 || faccessat(folder, ".", W_OK, 0) != 0)
        return fail_errno(error, ERROR_INVALID_REQUEST, "cannot save in the folder %s", path);
    struct slice name = slice_of(path);
    buffer_append(&saving->path, name.length > 1 && slice_ends(name, "/") ? slice_first(name, name.length - 1) : name);
    if (saving->path.failed)
        return fail_no_memory(error);
    saving->folder = take_fd(&folder);
    return true;
}

void saving_close(struct saving *saving)
{
    if (saving->path.length)
        close_fd(&saving->folder);
    buffer_free(&saving->path);
}

static bool open_temporary(struct saving *saving, struct error *error)
{
    const char *parent = secure_getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    SCOPED_BUFFER struct buffer path = {0};
    buffer_format(&path, "%s/cloche-XXXXXX", parent);
    if (path.failed)
        return fail_no_memory(error);
    if (mkdtemp(path.data))
        return saving_open(saving, path.data, error);
    fail_errno(error, ERROR_UNAVAILABLE, "cannot make a folder in %s for what the code left", parent);
    return with_hint(error, "name one with --save, or use --json");
}

static yyjson_doc *parse_items(const struct buffer *items, const char *brackets, struct error *error)
{
    SCOPED_BUFFER struct buffer text = {0};
    buffer_append_byte(&text, brackets[0]);
    buffer_append(&text, buffer_slice(items));
    buffer_append_byte(&text, brackets[1]);
    if (text.failed) {
        fail_no_memory(error);
        return NULL;
    }
    return json_parse(buffer_slice(&text), "what the code left", error);
}

static bool write_outputs(const struct saving *saving, const struct buffer *items, struct error *error)
{
    SCOPED_JSON yyjson_doc *document = parse_items(items, "[]", error);
    if (!document)
        return false;
    yyjson_arr_iter outputs = yyjson_arr_iter_with(yyjson_doc_get_root(document));
    size_t number = 0;
    for (yyjson_val *output = NULL; (output = yyjson_arr_iter_next(&outputs));) {
        struct slice mime = json_member(output, "mime");
        struct slice data = json_member(output, "data");
        SCOPED_BUFFER struct buffer decoded = {0};
        if (!mime_is_text(mime) && (!base64_decode(&decoded, data) || decoded.failed))
            return fail(error, ERROR_INTERNAL, "an output could not be decoded");
        char name[64];
        SCOPED_FD int file = -1;
        do {
            snprintf(name, sizeof name, "display-%zu.%s", ++number, extension_of(mime));
            file = openat(saving->folder, name, NEW_FILE, 0666);
        } while (file < 0 && errno == EEXIST);
        if (file < 0 || !file_write_all(file, mime_is_text(mime) ? data : buffer_slice(&decoded)))
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot write %s/%s", saving->path.data, name);
        if (outputs.idx <= MOST_LISTED)
            terminal_say("cloche: saved %s/%s", saving->path.data, name);
    }
    if (outputs.max > MOST_LISTED)
        terminal_say("cloche: saved %zu more in %s", outputs.max - MOST_LISTED, saving->path.data);
    return true;
}

/* Makes the file and the folders on its way. Returns -1 and sets errno on failure. */
static int create_beneath(int root, char *path)
{
    SCOPED_FD int folder = -1;
    for (char *slash = NULL; (slash = strchr(path, '/')); path = slash + 1) {
        *slash = '\0';
        bool is_there = mkdirat(root, path, 0777) == 0 || errno == EEXIST;
        root = is_there ? openat(root, path, OWN_FOLDER) : -1;
        close_fd(&folder);
        folder = root;
        if (root < 0)
            return -1;
    }
    return openat(root, path, NEW_FILE, 0666);
}

static bool write_file(int root, struct slice name, yyjson_val *contents, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer bytes = {0};
    buffer_append(&path, name);
    if (!value_is_file_name(name) || !value_read_bytes(contents, &bytes) || path.failed || bytes.failed)
        return fail(error, ERROR_INTERNAL, "a file that the code left could not be decoded");
    SCOPED_BUFFER struct buffer shown = {0};
    terminal_append_line(&shown, name);
    SCOPED_FD int file = create_beneath(root, path.data);
    return (file >= 0 && file_write_all(file, buffer_slice(&bytes))) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot save the file %.*s", SHOWN(buffer_slice(&shown)));
}

static bool write_files(const struct saving *saving, const struct buffer *items, struct error *error)
{
    SCOPED_JSON yyjson_doc *document = parse_items(items, "{}", error);
    if (!document)
        return false;
    char name[64] = "output";
    int made = 0;
    for (size_t number = 2; (made = mkdirat(saving->folder, name, 0777)) != 0 && errno == EEXIST; number++)
        snprintf(name, sizeof name, "output-%zu", number);
    SCOPED_FD int root = made == 0 ? openat(saving->folder, name, OWN_FOLDER) : -1;
    if (root < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make the folder %s/%s", saving->path.data, name);

    yyjson_obj_iter files = yyjson_obj_iter_with(yyjson_doc_get_root(document));
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&files));) {
        if (!write_file(root, json_text(key), yyjson_obj_iter_get_val(key), error))
            return false;
        SCOPED_BUFFER struct buffer shown = {0};
        terminal_append_line(&shown, json_text(key));
        if (files.idx <= MOST_LISTED)
            terminal_say("cloche: saved %s/%s/%s", saving->path.data, name, buffer_text(&shown));
    }
    if (files.max > MOST_LISTED)
        terminal_say("cloche: saved %zu more in %s/%s", files.max - MOST_LISTED, saving->path.data, name);
    return true;
}

void saving_name_omitted(const struct outcome *outcome)
{
    struct error error;
    if (!outcome->files_omitted.length)
        return;
    SCOPED_JSON yyjson_doc *document = parse_items(&outcome->files_omitted, "[]", &error);
    yyjson_arr_iter files = yyjson_arr_iter_with(yyjson_doc_get_root(document));
    for (yyjson_val *file = NULL; files.idx < MOST_LISTED && (file = yyjson_arr_iter_next(&files));) {
        SCOPED_BUFFER struct buffer shown = {0};
        uint64_t size = 0;
        terminal_append_line(&shown, json_member(file, "name"));
        (void)units_parse_count(json_word(yyjson_obj_get(file, "size")), &size);
        terminal_say("cloche: not saved: %s (%s)", buffer_text(&shown), units_show_size(size).text);
    }
    if (files.max > MOST_LISTED)
        terminal_say("cloche: not saved: %zu more; --json lists them", files.max - MOST_LISTED);
    terminal_say(
        "hint: output/ returns up to 256 MB, and the rest of the working folder 16 MB, under names that output/ "
        "lacks; for more, use --mount FOLDER:rw");
}

bool saving_write(struct saving *saving, const struct outcome *outcome, struct error *error)
{
    if (!outcome->outputs.length && !outcome->files.length)
        return true;
    return (saving->path.length || open_temporary(saving, error)) &&
           (!outcome->outputs.length || write_outputs(saving, &outcome->outputs, error)) &&
           (!outcome->files.length || write_files(saving, &outcome->files, error));
}
