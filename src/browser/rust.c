#include "browser/rust.h"

#include "browser/page.h"
#include "model/units.h"
#include "model/value.h"

static struct buffer module;

void page_rust_ask(const struct spec *spec)
{
    SCOPED_BUFFER struct buffer body = {0};
    buffer_format(&body, "{\"language\":\"rust\",\"pure\":%s,\"code\":", spec->request.pure ? "true" : "false");
    json_write_string(&body, spec->source.text);
    buffer_append_text(&body, ",\"files\":{");
    for (struct frame files = {.rest = buffer_slice(&spec->request.files)}; files.rest.length && !files.broken;) {
        struct slice name = frame_take_bytes(&files);
        struct slice contents = frame_take_bytes(&files);
        if (!slice_ends(name, ".rs"))
            continue;
        json_next(&body, NULL);
        json_write_string(&body, name);
        buffer_append_byte(&body, ':');
        value_write_bytes(&body, contents);
    }
    buffer_append_text(&body, "}}");
    page_notify(NOTICE_RUST, &body);
}

static void read_failure(struct slice text, struct failure *failure)
{
    struct error ignored;
    SCOPED_JSON yyjson_doc *document = json_parse(text, "the answer", &ignored);
    yyjson_val *error = yyjson_obj_get(yyjson_doc_get_root(document), "error");
    failure->type = page_error_type(json_member(error, "error_type"));
    buffer_append(&failure->message, json_member(error, "message"));
    buffer_append(&failure->exception, json_member(error, "exception"));
    buffer_append(&failure->traceback, json_member(error, "traceback"));
    buffer_append(&failure->hint, json_member(error, "hint"));
    if (!units_parse_count(json_word(yyjson_obj_get(error, "line")), &failure->line))
        failure->line = 0;
    if (failure->message.length == 0)
        buffer_append_text(&failure->message, "the supervisor answered with neither a module nor an error");
}

bool page_rust_take(enum answer answer, struct spec *spec, struct failure *failure)
{
    struct slice bytes = frame_take_bytes(&(struct frame){.rest = buffer_slice(&inbox)});
    if (answer != ANSWER_DONE) {
        read_failure(bytes, failure);
        return false;
    }
    buffer_append(&module, bytes);
    if (module.failed)
        abort();
    spec->source.text = buffer_slice(&module);
    return true;
}
