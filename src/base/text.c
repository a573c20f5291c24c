#include "base/text.h"

static bool is_continuation(char byte)
{
    return ((uint8_t)byte & 0xC0) == 0x80;
}

static size_t announced_length(uint8_t lead)
{
    if (lead < 0xC2 || lead > 0xF4)
        return 1;
    if (lead < 0xE0)
        return 2;
    return lead < 0xF0 ? 3 : 4;
}

size_t utf8_next(struct slice text, bool *valid)
{
    uint8_t lead = (uint8_t)text.data[0];
    size_t length = announced_length(lead);
    *valid = lead < 0x80;
    if (length == 1)
        return 1;

    /* The second byte's range rules out overlong forms, surrogates and what lies past U+10FFFF. */
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (text.length < 2 || (uint8_t)text.data[1] < low || (uint8_t)text.data[1] > high)
        return 1;
    for (size_t i = 2; i < length; i++)
        if (i == text.length || !is_continuation(text.data[i]))
            return i;
    *valid = true;
    return length;
}

size_t utf8_valid_length(struct slice text)
{
    size_t at = 0;
    while (at < text.length) {
        bool valid = true;
        size_t length = (uint8_t)text.data[at] < 0x80 ? 1 : utf8_next(slice_after(text, at), &valid);
        if (!valid)
            break;
        at += length;
    }
    return at;
}

struct slice utf8_trim_end(struct slice text)
{
    for (size_t back = 1; back <= 3 && back <= text.length; back++) {
        char byte = text.data[text.length - back];
        if (!is_continuation(byte))
            return announced_length((uint8_t)byte) > back ? slice_first(text, text.length - back) : text;
    }
    return text;
}

struct slice utf8_trim_start(struct slice text)
{
    for (int i = 0; i < 3 && text.length && is_continuation(text.data[0]); i++)
        text = slice_after(text, 1);
    return text;
}

bool name_is_among(struct slice name, const char *names)
{
    for (struct slice rest = slice_of(names); rest.length;) {
        struct slice other = slice_split(&rest, ' ');
        if (other.length == name.length && strncasecmp(other.data, name.data, name.length) == 0)
            return true;
    }
    return false;
}

size_t text_count(struct slice text, char byte)
{
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += text.data[i] == byte;
    return count;
}

size_t text_line_at(struct slice text, size_t offset)
{
    return text_count(slice_first(text, offset), '\n') + 1;
}

size_t text_distance(struct slice a, struct slice b)
{
    enum {
        LONGEST = 64
    };
    a = slice_first(a, LONGEST);
    b = slice_first(b, LONGEST);
    size_t row[LONGEST + 1] = {0};
    for (size_t j = 0; j <= b.length; j++)
        row[j] = j;
    for (size_t i = 1; i <= a.length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b.length; j++) {
            size_t replace = diagonal + ((a.data[i - 1] | 0x20) != (b.data[j - 1] | 0x20));
            diagonal = row[j];
            row[j] = smaller(replace, smaller(row[j], row[j - 1]) + 1);
        }
    }
    return row[b.length];
}

struct slice text_nearest(struct slice word, const char *choices)
{
    struct slice nearest = {0};
    for (struct slice rest = slice_of(choices); rest.length;) {
        struct slice choice = slice_split(&rest, ' ');
        if (!nearest.data || text_distance(word, choice) < text_distance(word, nearest))
            nearest = choice;
    }
    return nearest;
}

bool text_is_made_of(struct slice text, const char *others)
{
    for (size_t i = 0; i < text.length; i++) {
        char lower = (char)(text.data[i] | 0x20);
        if (!is_digit(text.data[i]) && (lower < 'a' || lower > 'z') && !slice_has(slice_of(others), text.data[i]))
            return false;
    }
    return text.length > 0;
}

void text_replace(struct buffer *text, struct slice old, struct slice replacement)
{
    struct buffer changed = {.failed = text->failed};
    struct slice rest = buffer_slice(text);
    for (const char *found = NULL;
         rest.length && old.length && (found = memmem(rest.data, rest.length, old.data, old.length));) {
        buffer_append(&changed, slice_first(rest, (size_t)(found - rest.data)));
        buffer_append(&changed, replacement);
        rest = slice_after(rest, (size_t)(found - rest.data) + old.length);
    }
    if (rest.length == text->length)
        return;
    buffer_append(&changed, rest);
    buffer_free(text);
    *text = changed;
}
