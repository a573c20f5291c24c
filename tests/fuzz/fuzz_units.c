/* Sizes, durations, counts, money, requirements and mount strings. */
#include "base/text.h"
#include "fuzzing.h"
#include "model/request/requirements.h"
#include "model/units.h"

/* Whether libc reads the number at the start of `text` as about `amount` over `scale`. */
static bool is_about(struct slice text, uint64_t amount, uint64_t scale)
{
    SCOPED_BUFFER struct buffer copy = {0};
    buffer_append(&copy, text);
    long double exact = strtold(buffer_text(&copy), NULL) * (long double)scale;
    long double slack = 1 + exact / 1e15L;
    return (long double)amount >= exact - slack && (long double)amount <= exact + slack;
}

static bool take_quantity(struct slice input)
{
    uint64_t size = 0;
    uint64_t duration = 0;
    uint64_t count = 0;
    uint64_t again = 0;
    bool is_size = units_parse_size(input, &size);
    bool is_duration = units_parse_duration(input, &duration);
    if (units_parse_count(input, &count))
        CHECK(is_size && size == count && !is_duration && is_about(input, count, 1));
    if (is_size) {
        CHECK(is_about(input, size, 1) || is_about(input, size, KILOBYTE) || is_about(input, size, MEGABYTE) ||
              is_about(input, size, GIGABYTE) || is_about(input, size, 1024 * GIGABYTE));
        CHECK(units_parse_size(slice_of(units_show_size(size).text), &again) && again == size);
    }
    /* It is shown to a hundredth of a millisecond. */
    if (is_duration)
        CHECK(units_parse_duration(slice_of(units_show_duration(duration).text), &again) && again <= duration &&
              duration - again < 10 * MICROSECOND);
    return is_size || is_duration;
}

static bool take_amount(struct slice input)
{
    uint64_t amount = 0;
    uint64_t again = 0;
    if (money_parse(input, &amount))
        return false;
    CHECK(amount <= MAX_MONEY && is_about(input, amount, MONEY_UNIT));
    CHECK(!money_parse(slice_of(money_show(amount).text), &again) && again == amount);
    /* A tool must read the same amount, so it is a number of JSON's. */
    struct error error;
    SCOPED_JSON yyjson_doc *document = json_parse(input, "the amount", &error);
    CHECK(yyjson_is_raw(yyjson_doc_get_root(document)));
    return true;
}

/* An array of the pieces of `text`. One that starts as an object does is JSON already. */
static yyjson_doc *list_of(struct slice text, char separator)
{
    struct error error;
    SCOPED_BUFFER struct buffer list = {0};
    buffer_append_byte(&list, '[');
    while (text.length) {
        struct slice piece = slice_split(&text, separator);
        json_next(&list, NULL);
        (slice_starts(piece, "{") ? buffer_append : json_write_string)(&list, piece);
    }
    buffer_append_byte(&list, ']');
    return json_parse(buffer_slice(&list), "the list", &error);
}

static bool take_requirements(struct slice input)
{
    struct error error = {0};
    SCOPED_JSON yyjson_doc *entries = list_of(input, '\n');
    SCOPED_BUFFER struct buffer normal = {0};
    SCOPED_BUFFER struct buffer again = {0};
    bool is_sound = requirements_normalise(yyjson_doc_get_root(entries), &normal, &error);
    CHECK(is_sound == requirements_check(yyjson_doc_get_root(entries), &error));
    if (!is_sound)
        return refused(&error);
    /* Nothing that pip would take for an option, a path, a URL or a marker. */
    struct slice text = buffer_slice(&normal);
    CHECK(!text.length || text_is_made_of(text, " ._-[],<>=!~*+"));
    CHECK(!slice_starts(text, "-") && !slice_starts(text, ".") && !has_text(text, " -") && !has_text(text, " ."));
    SCOPED_JSON yyjson_doc *normal_entries = list_of(text, ' ');
    CHECK(requirements_normalise(yyjson_doc_get_root(normal_entries), &again, &error));
    CHECK(slice_equals(text, buffer_slice(&again)));
    return true;
}

static bool take_mounts(struct slice input)
{
    struct error error = {0};
    SCOPED_JSON yyjson_doc *entries = list_of(input, '\n');
    __attribute__((cleanup(mount_wishes_free))) struct mount_wishes wishes = {0};
    __attribute__((cleanup(mount_wishes_free))) struct mount_wishes again = {0};
    if (!mount_wishes_read(yyjson_doc_get_root(entries), &wishes, &error))
        return refused(&error);
    SCOPED_BUFFER struct buffer text = {0};
    mount_wishes_write(&text, &wishes, NULL);
    SCOPED_JSON yyjson_doc *written = must_parse(&text);
    CHECK(mount_wishes_read(yyjson_doc_get_root(written), &again, &error) && again.count == wishes.count);
    for (size_t i = 0; i < wishes.count; i++) {
        const struct mount_wish *wish = &wishes.items[i];
        CHECK(slice_equals(buffer_slice(&wish->host), buffer_slice(&again.items[i].host)));
        CHECK(slice_equals(buffer_slice(&wish->guest), buffer_slice(&again.items[i].guest)));
        CHECK(wish->is_writable == again.items[i].is_writable && !wish->is_frozen);
        buffer_clear(&text);
        buffer_format(&text, "%s/", wish->guest.data);
        struct slice guest = buffer_slice(&text);
        CHECK(guest.length == wish->guest.length + 1 && slice_starts(guest, "/"));
        CHECK(!has_text(guest, "/../") && !has_text(guest, "/./") && !has_text(guest, "//"));
        CHECK(!slice_starts(guest, "/usr/") && !slice_starts(guest, "/dev/"));
    }
    return true;
}

const struct part parts[] = {
    {"amount", take_amount},
    {"requirements", take_requirements},
    {"mounts", take_mounts},
    {"quantity", take_quantity},
    {0},
};
