/* The text is JSON, so nothing that the code prints can pass for what the host says. */
#include "server/mcp/result.h"

#include <inttypes.h>

#include "base/text.h"
#include "model/units.h"

#define MOST_OF_OTHERS (4 * KILOBYTE)    /* stderr, a traceback, or one output or file */
#define MOST_ATTACHMENTS (12 * KILOBYTE) /* all the outputs and files */
#define MOST_IMAGES 8

/* In all. In base64 and with the text, an answer stays under the megabyte that the Python client takes in an event. */
#define MOST_IMAGE_DATA (640 * KILOBYTE)

struct brief {
    struct buffer text;
    struct buffer truncated; /* members: the full size of each part that was cut */
    struct buffer images;    /* blocks of content, each after a comma */
    size_t image_count;
    size_t image_data;
    size_t attachments_end; /* the length of `text` at which no more are listed */
    size_t omitted;
};

/* Writes a string of about `most` bytes at most, escapes included: the head and the tail. True if it was cut. */
static bool write_cut(struct buffer *out, struct slice text, size_t most)
{
    if (text.length <= most && json_string_size(text) <= most + 2) {
        json_write_string(out, text);
        return false;
    }
    size_t half = smaller(most, text.length) / 2;
    while (half && json_string_size(slice_first(text, half)) + json_string_size(slice_last(text, half)) > most + 4)
        half = half * 7 / 8;
    SCOPED_BUFFER struct buffer kept = {0};
    buffer_append(&kept, utf8_trim_end(slice_first(text, half)));
    buffer_append_text(&kept, "\n[... cut ...]\n");
    buffer_append(&kept, utf8_trim_start(slice_last(text, half)));
    json_write_string(out, buffer_slice(&kept));
    out->failed |= kept.failed;
    return true;
}

static bool put_cut(struct buffer *out, const char *key, const struct buffer *text, size_t most)
{
    out->failed |= text->failed;
    if (!text->length)
        return false;
    json_next(out, key);
    return write_cut(out, buffer_slice(text), most);
}

static void note_size(struct brief *brief, const char *key, uint64_t size)
{
    json_next(&brief->truncated, key);
    buffer_append_number(&brief->truncated, size);
}

static void put_stream(struct brief *brief, const char *key, const struct capture *capture, size_t most)
{
    if (put_cut(&brief->text, key, &capture->text, most) || capture_is_cut(capture))
        note_size(brief, key, capture->total);
}

/* One that is too long becomes a string: the two ends of its JSON. */
static void put_result(struct brief *brief, const struct buffer *result)
{
    if (result->length > MOST_SHOWN) {
        put_cut(&brief->text, "result", result, MOST_SHOWN);
        note_size(brief, "result", result->length);
        return;
    }
    json_next(&brief->text, "result");
    buffer_append(&brief->text, result->length ? buffer_slice(result) : slice_of("null"));
    brief->text.failed |= result->failed;
}

/* A hint that names a setting would send the model looking for something that it cannot set. One about the host is
 * for the person. */
static bool names_a_setting(const struct failure *failure)
{
    return failure->type != ERROR_UNAVAILABLE && slice_ends(buffer_slice(&failure->hint), HINT_FOR_TOKEN);
}

static void put_failure(struct buffer *out, const struct failure *failure)
{
    if (!failure->type)
        return;
    buffer_format(out, ",\"error\":{\"error_type\":\"%s\"", error_type_name(failure->type));
    put_cut(out, "message", &failure->message, MOST_OF_OTHERS / 2);
    put_cut(out, "exception", &failure->exception, 256);
    if (failure->line)
        buffer_format(out, ",\"line\":%" PRIu64, failure->line);
    put_cut(out, "traceback", &failure->traceback, MOST_OF_OTHERS);
    if (names_a_setting(failure))
        json_put_text(out, "hint",
                      slice_of("stay within what execute_code's description allows; only the policy's owner can "
                               "allow more"));
    else
        put_cut(out, "hint", &failure->hint, KILOBYTE);
    buffer_append_byte(out, '}');
}

/* By its first bytes, and never by what the code calls it: a model's API refuses a picture of the wrong type. */
static const char *image_type(struct slice base64)
{
    SCOPED_BUFFER struct buffer start = {0};
    if (base64.length < 16 || !base64_decode(&start, slice_first(base64, 16)))
        return NULL;
    struct slice bytes = buffer_slice(&start);
    if (slice_starts(bytes, "\x89PNG\r\n\x1A\n"))
        return "image/png";
    if (slice_starts(bytes, "\xFF\xD8\xFF"))
        return "image/jpeg";
    if (slice_starts(bytes, "GIF87a") || slice_starts(bytes, "GIF89a"))
        return "image/gif";
    return slice_starts(bytes, "RIFF") && slice_is(slice_after(bytes, 8), "WEBP") ? "image/webp" : NULL;
}

static void put_binary(struct brief *brief, struct slice base64)
{
    SCOPED_BUFFER struct buffer bytes = {0};
    const char *type = image_type(base64);
    size_t padding = text_count(slice_last(base64, 2), '=');
    size_t size = base64.length / 4 * 3 - smaller(padding, base64.length / 4 * 3);
    buffer_format(&brief->text, ",\"size\":%zu", size);
    if (!type)
        return;
    if (brief->image_count == MOST_IMAGES || brief->image_data + size > MOST_IMAGE_DATA ||
        !base64_decode(&bytes, base64)) {
        buffer_format(&brief->text, ",\"note\":\"not shown: a call shows %d images, of %s in all\"", MOST_IMAGES,
                      units_show_size(MOST_IMAGE_DATA).text);
        return;
    }
    brief->image_data += size;
    buffer_format(&brief->images, ",{\"type\":\"image\",\"mimeType\":\"%s\",\"data\":\"", type);
    base64_encode(&brief->images, buffer_slice(&bytes));
    buffer_append_text(&brief->images, "\"}");
    buffer_format(&brief->text, ",\"image\":%zu", ++brief->image_count);
}

static void put_attachment(struct brief *brief, const char *key, struct slice label, struct slice data, bool is_text)
{
    struct buffer *out = &brief->text;
    /* Pictures have room of their own in the list, so that text does not push them out. */
    size_t more_room = !is_text && image_type(data) ? 2 * MOST_OF_OTHERS : 0;
    if (out->length >= brief->attachments_end + more_room) {
        brief->omitted++;
        return;
    }
    json_next(out, NULL);
    buffer_format(out, "{\"%s\":", key);
    write_cut(out, label, 256);
    if (is_text) {
        json_next(out, "text");
        if (write_cut(out, data, MOST_OF_OTHERS))
            buffer_format(out, ",\"size\":%zu", data.length);
    } else {
        put_binary(brief, data);
    }
    buffer_append_byte(out, '}');
}

static yyjson_doc *parse_items(struct brief *brief, const struct buffer *items, const char *brackets)
{
    struct error error;
    SCOPED_BUFFER struct buffer whole = {0};
    buffer_append_byte(&whole, brackets[0]);
    buffer_append(&whole, buffer_slice(items));
    buffer_append_byte(&whole, brackets[1]);
    yyjson_doc *document = json_parse(buffer_slice(&whole), "the envelope", &error);
    brief->text.failed |= items->failed || !document;
    return document;
}

static void put_outputs(struct brief *brief, const struct buffer *outputs)
{
    if (!outputs->length)
        return;
    SCOPED_JSON yyjson_doc *document = parse_items(brief, outputs, "[]");
    buffer_append_text(&brief->text, ",\"outputs\":[");
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_doc_get_root(document));
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        struct slice mime = json_member(item, "mime");
        put_attachment(brief, "mime", mime, json_member(item, "data"), mime_is_text(mime));
    }
    buffer_append_byte(&brief->text, ']');
}

static void put_files(struct brief *brief, const struct buffer *files)
{
    if (!files->length)
        return;
    SCOPED_JSON yyjson_doc *document = parse_items(brief, files, "{}");
    buffer_append_text(&brief->text, ",\"files\":[");
    yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_doc_get_root(document));
    for (yyjson_val *name = NULL; (name = yyjson_obj_iter_next(&members));) {
        yyjson_val *contents = yyjson_obj_iter_get_val(name);
        bool is_text = yyjson_is_str(contents);
        put_attachment(brief, "name", json_text(name), is_text ? json_text(contents) : json_member(contents, "value"),
                       is_text);
    }
    buffer_append_byte(&brief->text, ']');
}

static void put_omitted_files(struct brief *brief, const struct buffer *files)
{
    if (!files->length)
        return;
    struct buffer *out = &brief->text;
    size_t end = out->length + MOST_OF_OTHERS / 2;
    SCOPED_JSON yyjson_doc *document = parse_items(brief, files, "[]");
    buffer_append_text(out, ",\"files_omitted\":[");
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_doc_get_root(document));
    for (yyjson_val *item = NULL; out->length < end && (item = yyjson_arr_iter_next(&items));) {
        json_next(out, NULL);
        buffer_append_text(out, "{\"name\":");
        write_cut(out, json_member(item, "name"), 256);
        json_next(out, "size");
        json_write_value(out, yyjson_obj_get(item, "size"));
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, ']');
    brief->omitted += items.max - items.idx;
}

static void put_execution(struct buffer *out, const struct mcp_call *call, const struct envelope *envelope)
{
    enum state state = envelope->outcome.state;
    if (state && call->sandbox.length) {
        buffer_append_text(out, ",\"sandbox\":{");
        json_put_text(out, "name", call->sandbox);
        buffer_append_text(out, call->has_restarted && !call->has_opened ? ",\"restarted\":true" : "");
        buffer_format(out, ",\"new\":%s,\"state\":\"%s\"}", call->has_opened ? "true" : "false",
                      state == STATE_KEPT ? "kept" : "lost");
    }
    if (!envelope->was_attempted)
        return;
    buffer_format(out, ",\"execution\":{\"run_id\":\"%s\"", envelope->run_id);
    json_put_text(out, "engine", slice_of(envelope->engine));
    json_next(out, "duration_ms");
    json_write_milliseconds(out, envelope->duration);
    buffer_append_byte(out, '}');
}

void mcp_result_write(const struct mcp_call *call, const struct envelope *envelope, struct buffer *out)
{
    const struct outcome *outcome = &envelope->outcome;
    bool is_success = envelope_is_success(envelope);
    struct brief brief = {0};
    buffer_format(&brief.text, "{\"success\":%s", is_success ? "true" : "false");
    put_result(&brief, &outcome->result);
    put_failure(&brief.text, &outcome->failure);
    put_stream(&brief, "stdout", &outcome->standard_output, MOST_SHOWN);
    put_stream(&brief, "stderr", &outcome->standard_error, MOST_OF_OTHERS);
    brief.attachments_end = brief.text.length + MOST_ATTACHMENTS - MOST_OF_OTHERS;
    put_outputs(&brief, &outcome->outputs);
    put_files(&brief, &outcome->files);
    put_omitted_files(&brief, &outcome->files_omitted);
    if (brief.omitted)
        buffer_format(&brief.text, ",\"not_listed\":%zu", brief.omitted);
    if (brief.truncated.length)
        buffer_format(&brief.text, ",\"truncated\":{%s}", brief.truncated.data);
    put_execution(&brief.text, call, envelope);
    buffer_append_byte(&brief.text, '}');

    json_next(out, "content");
    buffer_append_text(out, "[{\"type\":\"text\"");
    json_put_text(out, "text", buffer_slice(&brief.text));
    buffer_append_byte(out, '}');
    buffer_append(out, buffer_slice(&brief.images));
    buffer_format(out, "],\"isError\":%s", is_success ? "false" : "true");
    out->failed |= brief.text.failed || brief.truncated.failed || brief.images.failed;
    buffer_free(&brief.text);
    buffer_free(&brief.truncated);
    buffer_free(&brief.images);
}
