#include "supervisor/toml.h"

#include "base/decode.h"
#include "base/file.h"
#include "base/text.h"
#include "supervisor/supervisor.h"

static bool ask_sandbox(const struct toml *toml, const char *code, struct slice keys, struct buffer *result,
                        struct error *error)
{
    struct supervisor supervisor;
    if (!supervisor_open(&supervisor))
        return fail_no_memory(error);
    SCOPED_BUFFER struct buffer input = {0};
    buffer_append_byte(&input, '[');
    json_write_string(&input, buffer_slice(&toml->text));
    buffer_append_text(&input, keys.length ? "," : "");
    buffer_append(&input, keys);
    buffer_append_byte(&input, ']');
    bool done = supervisor_serve(&supervisor, "python", code, buffer_slice(&input), toml->allow_weaker,
                                 (struct wait){clock_now() + 20 * SECOND, -1}, result, error);
    supervisor_close(&supervisor);
    return done;
}

yyjson_doc *toml_parse(struct toml *toml, struct error *error)
{
    SCOPED_BUFFER struct buffer json = {0};
    if (!file_read(toml->path, MAX_TOML_SIZE, -1, &toml->text, error) || !decode_text(&toml->text, error))
        return NULL;
    struct slice text = buffer_slice(&toml->text);
    if (!utf8_is_valid(text)) {
        fail(error, ERROR_INVALID_REQUEST, "%s, line %zu: this is not UTF-8", toml->path,
             text_line_at(text, utf8_valid_length(text)));
        return NULL;
    }
    if (ask_sandbox(toml, "import cloche._toml as t, cloche\nt.parse(*cloche.input)", (struct slice){0}, &json, error))
        return json_parse(buffer_slice(&json), toml->path, error);
    if (error->type == ERROR_TASK)
        fail(error, ERROR_INVALID_REQUEST, "%s, %s", toml->path, error->message);
    return NULL;
}

bool toml_locate(const struct toml *toml, const struct buffer *where, struct error *error)
{
    SCOPED_BUFFER struct buffer line = {0};
    struct error cause = *error;
    if (!ask_sandbox(toml, "import cloche._toml as t, cloche\nt.line_of(*cloche.input)", buffer_slice(where), &line,
                     error))
        return false;
    fail(error, cause.type, "%s, line %s: %s", toml->path, buffer_text(&line), cause.message);
    return with_hint(error, "%s", cause.hint);
}
