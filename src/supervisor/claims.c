#include "supervisor/claims.h"

#include "base/text.h"
#include "model/units.h"
#include "model/value.h"

#define MAX_ERROR_TEXT (64 * KILOBYTE)
#define MAX_MIME_LENGTH 127

bool claims_refuse(struct error *error)
{
    fail(error, ERROR_CRASHED, "the code wrote something malformed to its channel to the host");
    return with_hint(error, "it must not write to descriptors that it did not open");
}

static bool refuse_size(const struct frame *frame, struct error *error)
{
    if (frame->type != FRAME_RETURNED && frame->type != FRAME_DISPLAY && frame->type != FRAME_CALL)
        return claims_refuse(error);
    const char *what = frame->type == FRAME_RETURNED ? "the result"
                       : frame->type == FRAME_CALL   ? "a host call"
                                                     : "outputs";
    fail(error, ERROR_RESULT_LIMIT, "%s is larger than the limit of 16 MB", what);
    return with_hint(error, "write large data to files in output/");
}

static bool take_result(const struct frame *frame, struct outcome *outcome, struct error *error)
{
    if (frame->rest.length > MAX_VALUE_SIZE)
        return refuse_size(frame, error);
    SCOPED_JSON yyjson_doc *document = json_parse(frame->rest, "the result", error);
    if (!document ||
        value_copy(yyjson_doc_get_root(document), "the result", &outcome->result, error) == VALUE_MALFORMED)
        return claims_refuse(error);
    outcome->ended = ENDED_RETURNED;
    if (error->type) {
        error->type = ERROR_RESULT_LIMIT;
        outcome_fail(outcome, error);
        *error = (struct error){0};
    }
    return true;
}

static void copy_text(struct buffer *out, yyjson_val *object, const char *key)
{
    struct slice text = json_member(object, key);
    buffer_append(out, text.length > MAX_ERROR_TEXT ? utf8_trim_end(slice_first(text, MAX_ERROR_TEXT)) : text);
}

static bool take_error(const struct frame *frame, struct outcome *outcome, struct error *error)
{
    /* Only these are the code's to claim. */
    static const enum error_type types[] = {ERROR_TASK, ERROR_SYNTAX, ERROR_DENIED, ERROR_MEMORY_LIMIT,
                                            ERROR_RESULT_LIMIT};
    SCOPED_JSON yyjson_doc *document = json_parse(frame->rest, "the error", error);
    yyjson_val *claim = yyjson_doc_get_root(document);
    struct failure *failure = &outcome->failure;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (slice_is(json_member(claim, "error_type"), error_type_name(types[i])))
            failure->type = types[i];
    if (!failure->type)
        return claims_refuse(error);
    copy_text(&failure->message, claim, "message");
    copy_text(&failure->exception, claim, "exception");
    copy_text(&failure->traceback, claim, "traceback");
    copy_text(&failure->hint, claim, "hint");
    failure->is_of_network = yyjson_is_true(yyjson_obj_get(claim, "network"));
    if (!units_parse_count(json_word(yyjson_obj_get(claim, "line")), &failure->line))
        failure->line = 0;
    /* In a live sandbox, an exit ends only the call. */
    uint64_t status = 0;
    bool has_exited =
        units_parse_count(json_word(yyjson_obj_get(claim, "exit_code")), &status) && status && status <= UINT8_MAX;
    outcome->ended = has_exited ? ENDED_EXITED : ENDED_RAISED;
    outcome->exit_code = has_exited ? (uint32_t)status : 1;
    return true;
}

static bool is_mime(struct slice mime)
{
    for (size_t i = 0; i < mime.length; i++)
        if (!is_digit(mime.data[i]) && (mime.data[i] < 'a' || mime.data[i] > 'z') &&
            !slice_has(slice_of("/.+-"), mime.data[i]))
            return false;
    return mime.length <= MAX_MIME_LENGTH && text_count(mime, '/') == 1;
}

static bool take_display(struct frame *frame, struct buffer *outputs, struct error *error)
{
    struct slice mime = frame_take_bytes(frame);
    struct slice data = frame_take_bytes(frame);
    if (!frame_is_spent(frame) || !is_mime(mime))
        return claims_refuse(error);
    bool is_text = mime_is_text(mime);
    if (outputs->length + (is_text ? json_string_size(data) : data.length / 3 * 4) > MAX_VALUE_SIZE)
        return refuse_size(frame, error);
    json_next(outputs, NULL);
    buffer_format(outputs, "{\"mime\":\"%.*s\",\"data\":", (int)mime.length, mime.data);
    if (is_text) {
        json_write_string(outputs, data);
    } else {
        buffer_append_byte(outputs, '"');
        base64_encode(outputs, data);
        buffer_append_byte(outputs, '"');
    }
    buffer_append_byte(outputs, '}');
    return true;
}

void claims_note_gap(struct claims *claims, const struct gap *gap)
{
    if (!gap->is_optional && !claims->gap.message[0])
        claims->gap = *gap;
}

bool claims_take(struct claims *claims, struct frame *frame, struct outcome *outcome, struct error *error)
{
    if (claims->answered)
        return claims_refuse(error);
    switch (frame->type) {
    case FRAME_ENTERING:
        claims->entry_due = true;
        return true;
    case FRAME_DISPLAY:
        return take_display(frame, &outcome->outputs, error);
    case FRAME_RETURNED:
        claims->answered = true;
        return take_result(frame, outcome, error);
    case FRAME_RAISED:
        claims->answered = true;
        return take_error(frame, outcome, error);
    default:
        return claims_refuse(error);
    }
}

bool claims_read(struct frame_reader *reader, struct slice bytes, bool (*take)(void *, struct frame *), void *context,
                 struct error *error)
{
    frame_reader_compact(reader);
    buffer_append(&reader->bytes, bytes);
    if (reader->bytes.failed)
        return fail_no_memory(error);
    struct frame frame;
    enum frame_status status = FRAME_WHOLE;
    while ((status = frame_reader_next(reader, &frame)) == FRAME_WHOLE)
        if (!take(context, &frame))
            return false;
    return status == FRAME_PARTIAL || refuse_size(&frame, error);
}
