/* Requests, values, and the encodings of text beneath them. */
#include "base/decode.h"
#include "base/text.h"
#include "fuzzing.h"
#include "model/canonical.h"
#include "model/capture.h"
#include "model/value.h"

static void check_request(const struct request *request)
{
    CHECK(request->has_code != (request->file.length > 0));
    CHECK(request->limits.timeout && request->limits.cpu && request->limits.requests_per_second);
    CHECK(request->files_size <= request->limits.disk);
    CHECK(!request->pure || (request->hosts.count == 0 && request->mounts.count == 0));
    if (request->input.length)
        check_json(&request->input);
    if (request->args.length)
        check_json(&request->args);
    const struct slice names[] = {request->file, request->python, request->entry, request->cwd};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        CHECK(!slice_has(names[i], '\0'));
    uint64_t size = 0;
    for (struct frame files = {.rest = buffer_slice(&request->files)}; files.rest.length;) {
        CHECK(value_is_file_name(frame_take_bytes(&files)));
        size += frame_take_bytes(&files).length;
        CHECK(!files.broken);
    }
    CHECK(size == request->files_size);
}

static bool take_request(struct slice input)
{
    struct error error = {0};
    __attribute__((cleanup(request_free))) struct request request;
    if (!request_parse(&request, input, (struct request_layers){0}, &error))
        return refused(&error);
    check_request(&request);
    return true;
}

/* The same value, with the members of each object the other way round. */
static void write_reversed(struct buffer *out, yyjson_val *value)
{
    size_t count = yyjson_is_ctn(value) ? yyjson_get_len(value) : 0;
    if (count == 0) {
        json_write_value(out, value);
        return;
    }
    yyjson_val **keys = (yyjson_val **)calloc(count, sizeof *keys);
    yyjson_obj_iter members = yyjson_obj_iter_with(value);
    yyjson_arr_iter items = yyjson_arr_iter_with(value);
    CHECK(keys);
    for (size_t i = count; i--;)
        keys[i] = yyjson_obj_iter_next(&members);
    buffer_append_byte(out, yyjson_is_obj(value) ? '{' : '[');
    for (size_t i = 0; i < count; i++) {
        json_next(out, NULL);
        if (keys[i]) {
            json_write_string(out, json_text(keys[i]));
            buffer_append_byte(out, ':');
        }
        write_reversed(out, keys[i] ? yyjson_obj_iter_get_val(keys[i]) : yyjson_arr_iter_next(&items));
    }
    buffer_append_byte(out, yyjson_is_obj(value) ? '}' : ']');
    free((void *)keys);
}

static bool take_value(struct slice input)
{
    struct error error = {0};
    SCOPED_JSON yyjson_doc *given = json_parse(input, "the value", &error);
    SCOPED_BUFFER struct buffer text = {0};
    yyjson_val *value = yyjson_doc_get_root(given);
    if (!given || value_copy(value, "the value", &text, &error) != VALUE_SOUND)
        return refused(&error);
    SCOPED_JSON yyjson_doc *copy = must_parse(&text);
    CHECK(yyjson_equals(value, yyjson_doc_get_root(copy)));

    buffer_clear(&text);
    write_reversed(&text, value);
    SCOPED_JSON yyjson_doc *reversed = must_parse(&text);
    SCOPED_BUFFER struct buffer canonical = {0};
    CHECK(value_copy(yyjson_doc_get_root(reversed), "the value", &text, &error) == VALUE_SOUND);
    buffer_clear(&text);
    canonical_write(&text, value);
    canonical_write(&canonical, yyjson_doc_get_root(reversed));
    CHECK(slice_equals(buffer_slice(&text), buffer_slice(&canonical)));

    buffer_clear(&text);
    value_write_untagged(&text, value);
    check_json(&text);
    return true;
}

/* What is shown as it comes is what is kept, within the limit, and no character is cut in two. */
static void check_capture(struct slice input)
{
    __attribute__((cleanup(capture_free))) struct capture capture = {input.length ? 2U * (uint8_t)input.data[0] : 0};
    SCOPED_BUFFER struct buffer shown = {0};
    for (struct slice rest = input; rest.length; rest = slice_after(rest, 7))
        buffer_append(&shown, capture_add(&capture, slice_first(rest, 7)));
    buffer_append(&shown, capture_finish(&capture));
    CHECK(slice_equals(buffer_slice(&shown), buffer_slice(&capture.text)) && shown.length <= capture.limit);
    CHECK(capture_is_cut(&capture) || slice_equals(buffer_slice(&shown), input));
    CHECK(!utf8_is_valid(input) || utf8_is_valid(buffer_slice(&shown)));
}

/* How a stream is cut up changes nothing. */
static void check_decoding(struct slice input)
{
    struct error error;
    struct decoder decoder = {0};
    SCOPED_BUFFER struct buffer whole = {0};
    SCOPED_BUFFER struct buffer joined = {0};
    buffer_append(&whole, input);
    CHECK(decode_text(&whole, &error) && whole.length <= 2 * input.length);
    for (size_t step = 1 + input.length % 5; input.length; input = slice_after(input, step)) {
        SCOPED_BUFFER struct buffer piece = {0};
        buffer_append(&piece, slice_first(input, step));
        CHECK(decode_piece(&decoder, &piece, input.length <= step, &error));
        buffer_append(&joined, buffer_slice(&piece));
    }
    CHECK(slice_equals(buffer_slice(&whole), buffer_slice(&joined)));
}

static bool take_bytes(struct slice input)
{
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_BUFFER struct buffer bytes = {0};
    value_write_bytes(&text, input);
    SCOPED_JSON yyjson_doc *value = must_parse(&text);
    CHECK(value_read_bytes(yyjson_doc_get_root(value), &bytes) && slice_equals(buffer_slice(&bytes), input));

    /* yyjson has a check of UTF-8 of its own. */
    SCOPED_FREE char *written = yyjson_val_write(
        &(yyjson_val){.tag = YYJSON_TYPE_STR | input.length << YYJSON_TAG_BIT, .uni.str = buffer_text(&bytes)}, 0,
        NULL);
    CHECK((written != NULL) == utf8_is_valid(input));
    buffer_clear(&text);
    json_write_string(&text, input);
    check_json(&text);
    CHECK(!utf8_is_valid(input) || text.length == json_string_size(input));

    check_decoding(input);
    check_capture(input);
    return true;
}

const struct part parts[] = {{"bytes", take_bytes}, {"value", take_value}, {"request", take_request}, {0}};
