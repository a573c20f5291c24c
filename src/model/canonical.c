#include "model/canonical.h"

#include <inttypes.h>

#include "base/digest.h"

#define MAX_EXPONENT_LENGTH 15

/* With its kind and length, so that no series of items reads as another. */
static void put_item(struct buffer *out, char kind, struct slice bytes)
{
    buffer_append_byte(out, kind);
    buffer_append_number(out, bytes.length);
    buffer_append_byte(out, ':');
    buffer_append(out, bytes);
}

/* As its significant digits and a power of ten, so nothing is rounded. */
static void put_number(struct buffer *out, struct slice text)
{
    struct slice exponent = text;
    struct slice fraction = slice_split(&exponent, slice_has(text, 'E') ? 'E' : 'e');
    if (exponent.length > MAX_EXPONENT_LENGTH) {
        put_item(out, 'r', text);
        return;
    }
    bool is_negative = slice_starts(text, "-");
    SCOPED_BUFFER struct buffer all = {0};
    buffer_append(&all, slice_after(slice_split(&fraction, '.'), is_negative));
    buffer_append(&all, fraction);
    out->failed |= all.failed;

    int64_t power = 0;
    for (size_t i = 0; i < exponent.length; i++)
        power = is_digit(exponent.data[i]) ? 10 * power + (exponent.data[i] - '0') : power;
    power = (slice_starts(exponent, "-") ? -power : power) - (int64_t)fraction.length;
    struct slice digits = buffer_slice(&all);
    while (slice_starts(digits, "0"))
        digits = slice_after(digits, 1);
    for (; slice_ends(digits, "0"); digits.length--)
        power++;
    put_item(out, is_negative && digits.length ? '-' : '+', digits);
    buffer_format(out, "e%" PRId64 ";", digits.length ? power : 0);
}

static int compare_members(const void *a, const void *b)
{
    return slice_compare(*(const struct slice *)a, *(const struct slice *)b);
}

/* As a digest of its sorted members, so that deep nesting does not copy the same bytes at every level. */
static void put_unordered(struct buffer *out, yyjson_val *container)
{
    size_t count = yyjson_get_len(container);
    struct slice *members = calloc(count + 1, sizeof *members);
    SCOPED_BUFFER struct buffer all = {0};
    SCOPED_BUFFER struct buffer sorted = {0};
    yyjson_obj_iter keys = yyjson_obj_iter_with(container);
    yyjson_arr_iter items = yyjson_arr_iter_with(container);
    for (size_t i = 0; members && i < count; i++) {
        size_t start = all.length;
        yyjson_val *key = yyjson_obj_iter_next(&keys);
        if (key)
            canonical_write(&all, key);
        canonical_write(&all, key ? yyjson_obj_iter_get_val(key) : yyjson_arr_iter_next(&items));
        members[i].length = all.length - start;
    }
    if (!members || all.failed) {
        out->failed = true;
        free(members);
        return;
    }
    for (size_t i = 0, start = 0; i < count; start += members[i++].length)
        members[i].data = all.data + start;
    qsort(members, count, sizeof *members, compare_members);
    for (size_t i = 0; i < count; i++)
        buffer_append(&sorted, members[i]);
    free(members);
    put_item(out, '{', count ? slice_of(digest_of(buffer_slice(&sorted)).hex) : slice_of(""));
    out->failed |= sorted.failed;
}

void canonical_write(struct buffer *out, yyjson_val *value)
{
    struct slice tag = json_member(value, "$cloche");
    if (slice_is(tag, "set") || slice_is(tag, "map")) {
        put_item(out, '$', tag);
        put_unordered(out, yyjson_obj_get(value, "value"));
    } else if (yyjson_is_obj(value)) {
        put_unordered(out, value);
    } else if (yyjson_is_arr(value)) {
        buffer_append_byte(out, '[');
        yyjson_arr_iter items = yyjson_arr_iter_with(value);
        for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
            canonical_write(out, item);
        buffer_append_byte(out, ']');
    } else if (yyjson_is_raw(value)) {
        put_number(out, json_word(value));
    } else if (yyjson_is_str(value)) {
        put_item(out, '"', json_text(value));
    } else {
        buffer_append_text(out, yyjson_is_null(value) ? "n" : yyjson_is_true(value) ? "t" : "f");
    }
}
