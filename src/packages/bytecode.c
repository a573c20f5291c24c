#include "packages/bytecode.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

/* Small enough for the CPU time that one sandbox of the service has. */
#define BATCH_SIZE (256 * KILOBYTE)
#define BATCH_COUNT 256
#define MAX_SOURCE_SIZE (2 * MEGABYTE)
#define SUFFIX ".cpython-313.pyc"

/* The flags say that the bytecode is not to be checked against its source, which never changes. */
static const char compiler[] = "import binascii, cloche, importlib.util, marshal\n"
                               "def translate(name, encoded):\n"
                               "    source = binascii.a2b_base64(encoded)\n"
                               "    try:\n"
                               "        body = marshal.dumps(compile(source, name, 'exec', dont_inherit=True))\n"
                               "    except Exception:\n"
                               "        return None\n"
                               "    head = importlib.util.MAGIC_NUMBER + b'\\1\\0\\0\\0'\n"
                               "    head += importlib.util.source_hash(source)\n"
                               "    return binascii.b2a_base64(head + body, newline=False).decode()\n"
                               "[translate(*pair) for pair in cloche.input]\n";

struct batch {
    const struct site *site;
    const struct package_target *target;
    struct wait wait;
    const struct site_file *files[BATCH_COUNT];
    size_t count;
    uint64_t size;
};

/* A package's own tests can be most of its source, and are seldom imported. */
static bool is_worth_compiling(const struct site_file *file)
{
    return slice_ends(slice_of(file->path), ".py") && file->size <= MAX_SOURCE_SIZE && !strstr(file->path, "/tests/");
}

static bool save(const struct site *site, struct slice source, struct slice encoded, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer bytes = {0};
    struct slice name = slice_after_last(source, '/');
    if (!base64_decode(&bytes, encoded) || bytes.length == 0)
        return true;
    buffer_format(&path, "%.*s" BYTECODE_FOLDER, (int)(source.length - name.length), source.data);
    mkdirat(site->folder, buffer_text(&path), 0755);
    buffer_format(&path, "/%.*s" SUFFIX, (int)(name.length - strlen(".py")), name.data);
    if (path.failed || bytes.failed)
        return fail_no_memory(error);
    SCOPED_FD int file = openat(site->folder, path.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (file < 0 && errno == ENAMETOOLONG)
        return true;
    return (file >= 0 && file_write_all(file, buffer_slice(&bytes))) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot write %.200s in the packages", path.data);
}

static bool write_input(const struct batch *batch, struct buffer *input, struct error *error)
{
    buffer_append_byte(input, '[');
    for (size_t i = 0; i < batch->count; i++) {
        SCOPED_BUFFER struct buffer source = {0};
        if (!site_read(batch->site, batch->files[i], &source, error))
            return false;
        buffer_append_text(input, i ? ",[" : "[");
        json_write_string(input, slice_of(batch->files[i]->path));
        buffer_append_text(input, ",\"");
        base64_encode(input, buffer_slice(&source));
        buffer_append_text(input, "\"]");
    }
    buffer_append_byte(input, ']');
    return !input->failed || fail_no_memory(error);
}

/* As opposed to a source that is too much for the compiler. */
static bool is_hosts_fault(enum error_type type)
{
    return type != ERROR_CRASHED && type != ERROR_CPU_LIMIT && type != ERROR_MEMORY_LIMIT && type != ERROR_RESULT_LIMIT;
}

static bool compile_batch(struct batch *batch, struct error *error)
{
    const struct package_target *target = batch->target;
    SCOPED_BUFFER struct buffer input = {0};
    SCOPED_BUFFER struct buffer result = {0};
    struct error cause = {0};
    if (!write_input(batch, &input, error))
        return false;
    if (!target->service(target->service_context, "python", compiler, buffer_slice(&input), batch->wait, &result,
                         &cause)) {
        if (!is_hosts_fault(cause.type))
            return true;
        fail(error, cause.type == ERROR_CANCELLED ? ERROR_CANCELLED : ERROR_UNAVAILABLE,
             "the packages could not be compiled: %s", cause.message);
        return with_hint(error, "%s", cause.hint);
    }
    SCOPED_JSON yyjson_doc *document = json_parse(buffer_slice(&result), "the packages' bytecode", error);
    yyjson_arr_iter compiled = yyjson_arr_iter_with(yyjson_doc_get_root(document));
    for (size_t i = 0; document && i < batch->count; i++)
        if (!save(batch->site, slice_of(batch->files[i]->path), json_text(yyjson_arr_iter_next(&compiled)), error))
            return false;
    return document;
}

bool bytecode_add(const struct site *site, const struct package_target *target, struct wait wait, struct error *error)
{
    struct batch batch = {site, target, wait};
    size_t count = 0;
    const struct site_file *files = site_files(site, &count);
    for (const struct site_file *file = files; file < files + count; file++) {
        if (!is_worth_compiling(file))
            continue;
        if (batch.count == BATCH_COUNT || (batch.count && batch.size + file->size > BATCH_SIZE)) {
            if (!compile_batch(&batch, error))
                return false;
            batch.count = batch.size = 0;
        }
        batch.files[batch.count++] = file;
        batch.size += file->size;
    }
    return batch.count == 0 || compile_batch(&batch, error);
}
