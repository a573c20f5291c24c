#include "model/json.h"

#include "base/clock.h"
#include "base/text.h"

/* Each value costs 16 bytes to parse, so a long text must be mostly strings. */
#define MAX_STRUCTURE (64 * MEGABYTE)
/* A string is written this much at a time, since yyjson wants room for six times its length. */
#define PIECE_SIZE 512

static bool has_too_much_structure(struct slice text)
{
    size_t outside = 0;
    bool in_string = false;
    for (size_t i = 0; text.length > MAX_STRUCTURE && i < text.length && outside <= MAX_STRUCTURE; i++) {
        outside += !in_string;
        if (text.data[i] == '"')
            in_string = !in_string;
        else if (text.data[i] == '\\')
            i++;
    }
    return outside > MAX_STRUCTURE;
}

static const char *advice_on(struct slice text, struct slice at_fault)
{
    if (!utf8_is_valid(text))
        return "it is not UTF-8: save it as UTF-8, or as UTF-16 with a byte order mark";
    if (slice_starts(at_fault, "```"))
        return "remove the Markdown fence around the JSON";
    if (slice_starts(at_fault, "/") || slice_starts(at_fault, "#"))
        return "JSON has no comments: remove it";
    if (slice_starts(at_fault, "NaN") || slice_starts(at_fault, "Infinity") || slice_starts(at_fault, "-Infinity"))
        return "write it as {\"$cloche\": \"float\", \"value\": \"nan\"}, or with \"inf\" or \"-inf\"";
    if (slice_is(slice_trim(text), "[") || slice_is(slice_trim(text), "{"))
        return "a batch has each request whole on a line of its own, with no array around them; jq -c makes that";
    return "";
}

yyjson_doc *json_parse(struct slice text, const char *what, struct error *error)
{
    if (has_too_much_structure(text)) {
        fail(error, ERROR_INVALID_REQUEST, "%s is too large: a value may take 16 MB at most", what);
        return NULL;
    }
    yyjson_read_err problem;
    yyjson_doc *document = yyjson_read_opts((char *)text.data, text.length, YYJSON_READ_NUMBER_AS_RAW, NULL, &problem);
    if (document)
        return document;

    size_t line = text_line_at(text, problem.pos);
    size_t column = slice_after_last(slice_first(text, problem.pos), '\n').length + 1;
    if (problem.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION)
        fail(error, ERROR_INVALID_REQUEST, "%s is too large for this machine's memory", what);
    else if (slice_trim(text).length == 0)
        fail(error, ERROR_INVALID_REQUEST, "%s is empty, which is not valid JSON", what);
    else if (line > 1)
        fail(error, ERROR_INVALID_REQUEST, "%s is not valid JSON: %s at line %zu, column %zu", what, problem.msg, line,
             column);
    else
        fail(error, ERROR_INVALID_REQUEST, "%s is not valid JSON: %s at column %zu", what, problem.msg, column);
    error_set_hint(error, "%s", advice_on(text, slice_after(text, problem.pos)));
    return NULL;
}

bool json_has_text(yyjson_val *array, struct slice text)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(array);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        if (yyjson_is_str(item) && slice_equals(json_text(item), text))
            return true;
    return false;
}

/* Unicode folds the long s and the Kelvin sign to ASCII letters, and so does Go's reader. */
static bool could_pass_for(const char *text, const char *key)
{
    for (; *key; key++) {
        const char *twin = (*key | 0x20) == 's' ? "\u017F" : (*key | 0x20) == 'k' ? "\u212A" : NULL;
        if (strncasecmp(text, key, 1) == 0)
            text++;
        else if (twin && strncmp(text, twin, strlen(twin)) == 0)
            text += strlen(twin);
        else
            return false;
    }
    return *text == '\0';
}

yyjson_val *json_sole_member(yyjson_val *object, const char *key)
{
    size_t count = 0;
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (yyjson_val *name = NULL; (name = yyjson_obj_iter_next(&members));)
        count += could_pass_for(yyjson_get_str(name), key);
    return count == 1 ? yyjson_obj_get(object, key) : NULL;
}

static int compare_keys(const void *a, const void *b)
{
    return slice_compare(*(const struct slice *)a, *(const struct slice *)b);
}

bool json_find_duplicate(yyjson_val *object, struct slice *key)
{
    *key = (struct slice){0};
    size_t count = yyjson_obj_size(object);
    if (count < 2)
        return true;
    SCOPED_FREE struct slice *keys = calloc(count, sizeof *keys);
    if (!keys)
        return false;
    yyjson_obj_iter members = yyjson_obj_iter_with(object);
    for (size_t i = 0; i < count; i++)
        keys[i] = json_text(yyjson_obj_iter_next(&members));
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 1; i < count && !key->data; i++)
        if (slice_equals(keys[i - 1], keys[i]))
            *key = keys[i];
    return true;
}

/* Digests have been taken of escapes spelt \u0008, \u000c and \u001b, where yyjson writes \b, \f and \u001B. */
static void append_respelt(struct buffer *out, char *start, const char *end)
{
    for (char *at = start; (at = memchr(at, '\\', (size_t)(end - at))); at += 2) {
        if (at[1] == 'u') {
            at[5] |= 0x20;
        } else if (at[1] == 'b' || at[1] == 'f') {
            buffer_append(out, (struct slice){start, (size_t)(at - start)});
            buffer_append_text(out, at[1] == 'b' ? "\\u0008" : "\\u000c");
            start = at + 2;
        }
    }
    buffer_append(out, (struct slice){start, (size_t)(end - start)});
}

/* False if it is not UTF-8. */
static bool write_piece(struct buffer *out, struct slice piece)
{
    char room[6 * PIECE_SIZE + 256];
    yyjson_alc pool;
    yyjson_val string = {YYJSON_TYPE_STR | (uint64_t)piece.length << YYJSON_TAG_BIT, {.str = piece.data}};
    size_t length = 0;
    yyjson_alc_pool_init(&pool, room, sizeof room);
    char *quoted = yyjson_val_write_opts(&string, 0, &pool, &length, NULL);
    if (quoted)
        append_respelt(out, quoted + 1, quoted + length - 1);
    return quoted;
}

void json_write_string(struct buffer *out, struct slice text)
{
    buffer_append_byte(out, '"');
    for (struct slice piece; text.length; text = slice_after(text, piece.length)) {
        piece = text.length > PIECE_SIZE ? utf8_trim_end(slice_first(text, PIECE_SIZE)) : text;
        if (write_piece(out, piece))
            continue;
        piece.length = utf8_valid_length(piece);
        out->failed |= piece.length && !write_piece(out, piece);
        piece.length += utf8_next(slice_after(text, piece.length), &(bool){0});
        buffer_append_text(out, REPLACEMENT_CHARACTER);
    }
    buffer_append_byte(out, '"');
}

size_t json_string_size(struct slice text)
{
    size_t size = text.length + 2;
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.data[i];
        size += byte == '"' || byte == '\\' || is_space(byte) ? byte != ' ' : (uint8_t)byte < ' ' ? 5 : 0;
    }
    return size;
}

void json_write_string_or_null(struct buffer *out, struct slice text)
{
    if (text.length)
        json_write_string(out, text);
    else
        buffer_append_text(out, "null");
}

void json_write_milliseconds(struct buffer *out, uint64_t nanoseconds)
{
    buffer_append_number(out, nanoseconds / MILLISECOND);
    buffer_append_byte(out, '.');
    for (uint64_t place = 100 * MICROSECOND; place >= MICROSECOND; place /= 10)
        buffer_append_number(out, nanoseconds / place % 10);
}

void json_write_value(struct buffer *out, yyjson_val *value)
{
    if (!value) {
        buffer_append_text(out, "null");
        return;
    }
    size_t length = 0;
    SCOPED_FREE char *text = yyjson_val_write(value, 0, &length);
    out->failed |= !text;
    buffer_append(out, (struct slice){text, text ? length : 0});
}

void json_put_text(struct buffer *out, const char *key, struct slice text)
{
    json_next(out, key);
    json_write_string_or_null(out, text);
}

void json_next(struct buffer *out, const char *key)
{
    if (out->length && out->data[out->length - 1] != '{' && out->data[out->length - 1] != '[')
        buffer_append_byte(out, ',');
    if (key) {
        json_write_string(out, slice_of(key));
        buffer_append_byte(out, ':');
    }
}
