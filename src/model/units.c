#include "model/units.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"

/* Leaves room to add two, or a time to the clock. */
#define LARGEST (UINT64_C(1) << 62)
#define MAX_DIGITS 19

struct unit {
    const char *names; /* the first is the one shown */
    uint64_t scale;
};

static const struct unit sizes[] = {
    {"TB TiB T", 1024 * GIGABYTE}, {"GB GiB G", GIGABYTE}, {"MB MiB M", MEGABYTE},
    {"KB KiB K", KILOBYTE},        {"bytes byte B", 1},    {0},
};

static const struct unit durations[] = {
    {"d day days", 86400 * SECOND},
    {"h hr hour hours", 3600 * SECOND},
    {"min m mins minute minutes", 60 * SECOND},
    {"s sec secs second seconds", SECOND},
    {"ms millisecond milliseconds", MILLISECOND},
    {0},
};

static const struct unit no_units[] = {{0}};

static size_t take_digits(struct slice *text, uint64_t *number)
{
    size_t count = 0;
    for (; text->length && is_digit(text->data[0]); count++) {
        *number = *number * 10 + (uint64_t)(text->data[0] - '0');
        *text = slice_after(*text, 1);
    }
    return count;
}

static bool take_byte(struct slice *text, const char *choices)
{
    bool found = text->length && slice_has(slice_of(choices), text->data[0]);
    *text = slice_after(*text, found);
    return found;
}

static uint64_t scale_of(struct slice word, const struct unit *units)
{
    for (; units->names; units++) {
        for (struct slice names = slice_of(units->names); names.length;) {
            struct slice name = slice_split(&names, ' ');
            if (name.length == word.length && strncasecmp(name.data, word.data, word.length) == 0)
                return units->scale;
        }
    }
    return 0;
}

/* `bare` is the scale of a number without a unit, or 0 to refuse one. Such a number must be whole. */
static bool parse(struct slice text, const struct unit *units, uint64_t bare, uint64_t *result)
{
    text = slice_trim(text);
    uint64_t digits = 0;
    uint64_t exponent = 0;
    size_t whole = take_digits(&text, &digits);
    size_t decimals = take_byte(&text, ".") ? take_digits(&text, &digits) : 0;
    if (whole + decimals == 0 || whole + decimals > MAX_DIGITS)
        return false;
    if (take_byte(&text, "eE")) {
        take_byte(&text, "+");
        size_t count = take_digits(&text, &exponent);
        if (count == 0 || count > 2)
            return false;
    }
    text = slice_trim(text);
    uint64_t scale = text.length ? scale_of(text, units) : bare;

    unsigned __int128 value = (unsigned __int128)digits * scale;
    for (; exponent > decimals && value <= LARGEST; exponent--)
        value *= 10;
    for (; decimals > exponent; decimals--) {
        if (text.length == 0 && value % 10)
            return false;
        value /= 10;
    }
    *result = (uint64_t)value;
    return scale && value <= LARGEST;
}

bool units_parse_size(struct slice text, uint64_t *bytes)
{
    return parse(text, sizes, 1, bytes);
}

bool units_parse_duration(struct slice text, uint64_t *nanoseconds)
{
    return parse(text, durations, 0, nanoseconds);
}

bool units_parse_count(struct slice text, uint64_t *count)
{
    return parse(text, no_units, 1, count);
}

/* In the largest unit that needs no more than two decimals. */
static struct units_text show(uint64_t value, const struct unit *unit)
{
    while (unit[1].names && (value < unit->scale || value % unit->scale * 100 % unit->scale))
        unit++;
    unsigned hundredths = (unsigned)(value % unit->scale * 100 / unit->scale);
    char decimals[8] = "";
    if (hundredths)
        snprintf(decimals, sizeof decimals, hundredths % 10 ? ".%02u" : ".%u",
                 hundredths % 10 ? hundredths : hundredths / 10);
    struct units_text shown;
    snprintf(shown.text, sizeof shown.text, "%" PRIu64 "%s %.*s", value / unit->scale, decimals,
             (int)strcspn(unit->names, " "), unit->names);
    return shown;
}

struct units_text units_show_size(uint64_t bytes)
{
    return show(bytes, sizes);
}

struct units_text units_show_duration(uint64_t nanoseconds)
{
    return show(nanoseconds, nanoseconds % (60 * SECOND) ? &durations[3] : &durations[2]);
}
