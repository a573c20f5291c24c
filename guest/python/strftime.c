/* wcsftime() with glibc's directives, flags and widths, in the C locale. CPython passes it only ASCII. */
#include <Python.h>
#include <langinfo.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <wchar.h>
#include <wctype.h>

#include "local_time.h"

#define MOST_WIDTH 100000000

struct output {
    wchar_t *text;
    size_t capacity;
    size_t length;
};

struct directive {
    /* One of "_-0", or none. */
    wchar_t padding;
    enum {
        CASE_KEPT,
        CASE_UPPER,
        CASE_LOWER
    } letter_case;
    bool swaps_case;
    int width;
    wchar_t modifier;
    wchar_t letter;
};

static void format(struct output *output, const wchar_t *pattern, const struct tm *time);

static void put(struct output *output, wchar_t character, long long count)
{
    for (; count > 0 && output->length < output->capacity; count--)
        output->text[output->length++] = character;
}

static void put_wide(struct output *output, const struct directive *directive, const wchar_t *text, size_t length)
{
    put(output, directive->padding == '0' ? '0' : ' ', (long long)directive->width - length);
    for (size_t i = 0; i < length; i++) {
        wint_t character = text[i];
        if (directive->letter_case != CASE_KEPT)
            character = directive->letter_case == CASE_UPPER ? towupper(character) : towlower(character);
        put(output, (wchar_t)character, 1);
    }
}

static void put_text(struct output *output, const struct directive *directive, const char *text)
{
    wchar_t wide[256];
    size_t length = mbsrtowcs(wide, &text, sizeof wide / sizeof *wide, NULL);
    put_wide(output, directive, wide, length == (size_t)-1 ? 0 : length);
}

static void put_digits(struct output *output, struct directive directive, int digits, long long value)
{
    char text[24];
    int missing = digits - snprintf(text, sizeof text, "%lld", value);
    bool sign_comes_first = false;
    if (missing > 0 && directive.padding == '_') {
        put(output, ' ', missing);
        directive.width -= missing;
    } else if (missing > 0 && directive.padding != '-') {
        sign_comes_first = value < 0;
        put(output, '-', sign_comes_first);
        put(output, '0', missing);
        directive.width = 0;
    }
    put_text(output, &directive, text + sign_comes_first);
}

static long long floor_divide(long long value, int divisor)
{
    return value / divisor - (value % divisor < 0);
}

static long long modulo(long long value, int divisor)
{
    return value - floor_divide(value, divisor) * divisor;
}

static int days_in(long long year)
{
    return 365 + (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
}

/* An ISO week belongs to the year of its Thursday. */
static int iso_week(const struct tm *time, long long *year)
{
    int thursday = time->tm_yday - (time->tm_wday + 6) % 7 + 3;
    if (thursday < 0)
        thursday += days_in(--*year);
    else if (thursday >= days_in(*year))
        thursday -= days_in((*year)++);
    return thursday / 7 + 1;
}

static bool put_number(struct output *output, struct directive directive, const struct tm *time)
{
    const long long year = time->tm_year + 1900LL;
    long long iso_year = year;
    const int week = iso_week(time, &iso_year);
    const int hour = (time->tm_hour + 11) % 12 + 1;
    const int weekday = (time->tm_wday + 6) % 7;
    const struct {
        wchar_t letter;
        int digits;
        long long value;
    } numbers[] = {
        {'Y', 1, year},
        {'m', 2, time->tm_mon + 1},
        {'d', 2, time->tm_mday},
        {'H', 2, time->tm_hour},
        {'M', 2, time->tm_min},
        {'S', 2, time->tm_sec},
        {'y', 2, modulo(year, 100)},
        {'C', 1, floor_divide(year, 100)},
        {'e', 2, time->tm_mday},
        {'k', 2, time->tm_hour},
        {'I', 2, hour},
        {'l', 2, hour},
        {'j', 3, time->tm_yday + 1},
        {'u', 1, weekday + 1},
        {'w', 1, time->tm_wday},
        {'U', 2, (time->tm_yday - time->tm_wday + 7) / 7},
        {'W', 2, (time->tm_yday - weekday + 7) / 7},
        {'V', 2, week},
        {'G', 1, iso_year},
        {'g', 2, modulo(iso_year, 100)},
    };
    if (!directive.padding && wcschr(L"ekl", directive.letter))
        directive.padding = '_';
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        if (numbers[i].letter == directive.letter) {
            int digits = numbers[i].digits > directive.width ? numbers[i].digits : directive.width;
            put_digits(output, directive, digits, numbers[i].value);
            return true;
        }
    }
    return false;
}

/* The text of a directive that is a name, or NULL. It may change the case. */
static const char *find_name(struct directive *directive, const struct tm *time)
{
    if (directive->letter == 'P' || (directive->swaps_case && wcschr(L"pZ", directive->letter)))
        directive->letter_case = CASE_LOWER;
    switch (directive->letter) {
    case 'a':
        return nl_langinfo(ABDAY_1 + time->tm_wday);
    case 'A':
        return nl_langinfo(DAY_1 + time->tm_wday);
    case 'b':
    case 'h':
        return nl_langinfo(ABMON_1 + time->tm_mon);
    case 'B':
        return nl_langinfo(MON_1 + time->tm_mon);
    case 'p':
    case 'P':
        return time->tm_hour < 12 ? "AM" : "PM";
    case 'Z':
        if (time->tm_zone && *time->tm_zone)
            return time->tm_zone;
        return time->tm_isdst < 0 ? "" : local_time_name(time->tm_isdst);
    case 'n':
        return "\n";
    case 't':
        return "\t";
    case '%':
        return "%";
    default:
        return NULL;
    }
}

static const wchar_t *find_shorthand(wchar_t letter)
{
    static const wchar_t *const shorthands[] = {
        L"c%a %b %e %H:%M:%S %Y", L"D%m/%d/%y", L"x%m/%d/%y", L"F%Y-%m-%d",
        L"r%I:%M:%S %p",          L"R%H:%M",    L"T%H:%M:%S", L"X%H:%M:%S",
    };
    for (size_t i = 0; i < sizeof shorthands / sizeof *shorthands; i++)
        if (shorthands[i][0] == letter)
            return shorthands[i] + 1;
    return NULL;
}

static void put_offset(struct output *output, const struct directive *directive, const struct tm *time)
{
    if (time->tm_isdst < 0)
        return;
    long long minutes = (time->tm_gmtoff < 0 ? -(long long)time->tm_gmtoff : time->tm_gmtoff) / 60;
    put_text(output, directive, time->tm_gmtoff < 0 ? "-" : "+");
    put_digits(output, *directive, directive->width > 4 ? directive->width : 4, minutes / 60 * 100 + minutes % 60);
}

/* Returns false for a directive that glibc does not know. */
static bool expand(struct output *output, struct directive *directive, const struct tm *time)
{
    const wchar_t *modifiable =
        directive->modifier == 'E' ? L"cnprstuxyzCPRTXYZ%" : L"bdeghjklmnprstuwyzBCGHIMPRSTUVWZ%";
    if (!directive->letter || (directive->modifier && !wcschr(modifiable, directive->letter)))
        return false;
    if (directive->swaps_case && wcschr(L"aAbhB", directive->letter))
        directive->letter_case = CASE_UPPER;
    const char *name = find_name(directive, time);
    const wchar_t *shorthand = find_shorthand(directive->letter);
    if (name) {
        put_text(output, directive, name);
    } else if (shorthand) {
        wchar_t text[64];
        struct output inner = {text, sizeof text / sizeof *text, 0};
        format(&inner, shorthand, time);
        put_wide(output, directive, text, inner.length);
    } else if (directive->letter == 's') {
        struct tm copy = *time;
        put_digits(output, *directive, 1, mktime(&copy));
    } else if (directive->letter == 'z') {
        put_offset(output, directive, time);
    } else {
        return put_number(output, *directive, time);
    }
    return true;
}

/* Reads from after the percent sign. Returns where the directive ends. */
static const wchar_t *parse(const wchar_t *at, struct directive *directive)
{
    for (; *at && wcschr(L"_-0^#", *at); at++) {
        if (*at == '^')
            directive->letter_case = CASE_UPPER;
        else if (*at == '#')
            directive->swaps_case = true;
        else
            directive->padding = *at;
    }
    for (; *at >= '0' && *at <= '9'; at++)
        directive->width = directive->width < MOST_WIDTH ? directive->width * 10 + (*at - '0') : directive->width;
    if (*at == 'E' || *at == 'O')
        directive->modifier = *at++;
    directive->letter = *at;
    return *at ? at + 1 : at;
}

static void format(struct output *output, const wchar_t *pattern, const struct tm *time)
{
    while (*pattern) {
        const wchar_t *start = pattern++;
        struct directive directive = {0};
        if (*start == '%')
            pattern = parse(pattern, &directive);
        if (!expand(output, &directive, time))
            put_wide(output, &directive, start, (size_t)(pattern - start));
    }
}

size_t __wrap_wcsftime(wchar_t *text, size_t capacity, const wchar_t *pattern, const struct tm *time)
{
    struct output output = {text, capacity, 0};
    format(&output, pattern, time);
    if (output.length == capacity)
        return 0;
    text[output.length] = 0;
    return output.length;
}
