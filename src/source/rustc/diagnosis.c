#include "source/rustc/diagnosis.h"

#include <stdio.h>

#include "base/text.h"
#include "model/json.h"
#include "model/units.h"
#include "source/rustc/stage.h"
#include "wire/frame.h"

#define MAX_REPORT (16 * KILOBYTE)

static void add_to_report(struct diagnosis *diagnosis, struct slice text)
{
    size_t room = MAX_REPORT - diagnosis->report.length;
    buffer_append(&diagnosis->report, text.length > room ? utf8_trim_end(slice_first(text, room)) : text);
}

/* Out of a library's macro, to where the user's file called it. */
static yyjson_val *find_span(yyjson_val *message)
{
    yyjson_arr_iter spans = yyjson_arr_iter_with(yyjson_obj_get(message, "spans"));
    yyjson_val *span = yyjson_arr_iter_next(&spans);
    while (span && !yyjson_is_true(yyjson_obj_get(span, "is_primary")))
        span = yyjson_arr_iter_next(&spans);
    while (slice_starts(json_member(span, "file_name"), "/"))
        span = yyjson_obj_get(yyjson_obj_get(span, "expansion"), "span");
    return span;
}

static uint64_t count_in(yyjson_val *object, const char *key)
{
    uint64_t count = 0;
    return units_parse_count(json_word(yyjson_obj_get(object, key)), &count) ? count : 0;
}

/* Makes the report, and returns the first error, or NULL. */
static yyjson_doc *read_errors(struct diagnosis *diagnosis, struct slice said)
{
    yyjson_doc *first = NULL;
    buffer_clear(&diagnosis->report);
    while (said.length) {
        struct error ignored;
        yyjson_doc *document = json_parse(slice_split(&said, '\n'), "a diagnostic", &ignored);
        yyjson_val *message = yyjson_doc_get_root(document);
        bool is_error = slice_is(json_member(message, "level"), "error");
        if (is_error && !slice_starts(json_member(message, "message"), "aborting due to"))
            add_to_report(diagnosis, json_member(message, "rendered"));
        if (is_error && !first)
            first = document;
        else
            json_free(&document);
    }
    diagnosis->line = count_in(find_span(yyjson_doc_get_root(first)), "line_start");
    diagnosis->error = (struct error){0};
    return first;
}

void diagnose_errors(struct diagnosis *diagnosis, struct slice said)
{
    SCOPED_JSON yyjson_doc *first = read_errors(diagnosis, said);
    yyjson_val *message = yyjson_doc_get_root(first);
    struct slice text = json_member(message, "message");
    text = text.data[0] ? text : slice_of("the source does not compile");
    struct slice label = json_member(find_span(message), "label");
    label.length = slice_equals(label, text) ? 0 : label.length;
    fail(&diagnosis->error, ERROR_SYNTAX, "%.300s%s%.200s", text.data, label.length ? ": " : "",
         label.length ? label.data : "");
    snprintf(diagnosis->exception, sizeof diagnosis->exception, "CompileError");
    struct slice code = json_member(yyjson_obj_get(message, "code"), "code");
    if (strstr(diagnosis->error.message, "more memory than available to compiler")) {
        fail(&diagnosis->error, ERROR_MEMORY_LIMIT, "the Rust compiler needed more than its 1 GB of memory");
        error_set_hint(&diagnosis->error, LARGE_DATA_HINT);
    } else if (slice_is(code, "E0583") || slice_starts(text, "couldn't read"))
        error_set_hint(&diagnosis->error, "the compiler sees only .rs files beneath the file's folder, and `files`");
    else if (slice_is(code, "E0463") || strstr(text.data, " crate") || strstr(label.data, " crate"))
        error_set_hint(&diagnosis->error, "the only crates are std, core, alloc and cloche");
}

void diagnose_impurity(struct diagnosis *diagnosis, struct slice said)
{
    SCOPED_JSON yyjson_doc *first = read_errors(diagnosis, said);
    yyjson_val *span = find_span(yyjson_doc_get_root(first));
    struct slice line = slice_trim(json_member(yyjson_arr_get_first(yyjson_obj_get(span, "text")), "text"));
    fail(&diagnosis->error, ERROR_DENIED,
         "pure code cannot use files, the network, processes or variables, as %.100s tries to: %.300s",
         json_member(span, "file_name").data, line.data);
    error_set_hint(&diagnosis->error, "it has cloche::input, cloche::result, its own modules, and std without fs, net, "
                                      "os, process::Command and env::var");
    snprintf(diagnosis->exception, sizeof diagnosis->exception, "Denied");
    buffer_clear(&diagnosis->report);
    buffer_format(&diagnosis->report, "%.100s:%zu\n%.300s\n", json_member(span, "file_name").data,
                  (size_t)diagnosis->line, line.data);
}

void diagnose_link(struct diagnosis *diagnosis, struct slice said)
{
    buffer_clear(&diagnosis->report);
    diagnosis->line = 0;
    struct slice first = slice_split(&said, '\n');
    const char *symbol = first.length ? memmem(first.data, first.length, " symbol: ", strlen(" symbol: ")) : NULL;
    snprintf(diagnosis->exception, sizeof diagnosis->exception, "LinkError");
    /* The rest would be the host's paths. */
    while (symbol && symbol > first.data && symbol[-1] != ' ')
        symbol--;
    struct slice cause = slice_after(first, symbol ? (size_t)(symbol - first.data) : 0);
    fail(&diagnosis->error, ERROR_SYNTAX, "the program does not link: %.*s", (int)smaller(cause.length, 300),
         cause.data ? cause.data : "");
    error_set_hint(&diagnosis->error, "it can call only std, cloche and WASI, and cannot replace the allocator");
}

void diagnosis_write(struct buffer *out, const struct diagnosis *diagnosis)
{
    size_t mark = frame_begin(out, FRAME_REJECTED);
    frame_put_number(out, diagnosis->error.type);
    frame_put_bytes(out, slice_of(diagnosis->error.message));
    frame_put_bytes(out, slice_of(diagnosis->error.hint));
    frame_put_number(out, diagnosis->line);
    frame_put_bytes(out, slice_of(diagnosis->exception));
    frame_put_bytes(out, buffer_slice(&diagnosis->report));
    frame_end(out, mark);
}
