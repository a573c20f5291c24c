/* What `cloche exec` lets through to a terminal. */
#include <regex.h>

#include "base/text.h"
#include "cli/exec/escape_filter.h"
#include "fuzzing.h"

/* Written apart from the filter: all that may follow an ESC. */
#define HARMLESS                                                                                                       \
    "^([78DEM=>]|[()][B0]|\\[([0-9;:]*[@A-IKLMPSTXZ`abdefmr]|[012]?J|[su]|4[hl]|[0-6] q|"                              \
    "\\?(1|5|7|25|47|1000|1002|1003|1006|1047|1049|2004|2026)[hl]))"

static void check_harmless(const struct buffer *shown)
{
    static regex_t harmless;
    static bool is_compiled;
    CHECK(is_compiled || regcomp(&harmless, HARMLESS, REG_EXTENDED | REG_NOSUB) == 0);
    is_compiled = true;
    CHECK(!shown->failed && utf8_is_valid(buffer_slice(shown)));
    for (size_t i = 0; i < shown->length; i++) {
        uint8_t byte = (uint8_t)shown->data[i];
        char sequence[MAX_ESCAPE_LENGTH + 1] = "";
        if (byte == '\033') {
            memcpy(sequence, shown->data + i + 1, smaller(shown->length - i - 1, MAX_ESCAPE_LENGTH));
            CHECK(regexec(&harmless, sequence, 0, NULL, 0) == 0);
        } else {
            CHECK(byte >= ' ' || (byte >= '\a' && byte <= '\017'));
            CHECK(byte != 0xC2 || (uint8_t)shown->data[i + 1] >= 0xA0);
        }
    }
}

static bool take_output(struct slice input)
{
    struct escape_filter whole = {.has_keyboard = input.length % 2};
    struct escape_filter split = whole;
    struct escape_filter again = whole;
    SCOPED_BUFFER struct buffer shown = {0};
    SCOPED_BUFFER struct buffer other = {0};
    escape_filter_feed(&whole, input, &shown);
    for (size_t i = 0; i < input.length; i++)
        escape_filter_feed(&split, slice_first(slice_after(input, i), 1), &other);
    CHECK(slice_equals(buffer_slice(&shown), buffer_slice(&other)));
    escape_filter_undo(&whole, &shown);
    escape_filter_redo(&whole, &shown);
    check_harmless(&shown);
    buffer_clear(&other);
    escape_filter_feed(&again, buffer_slice(&shown), &other);
    CHECK(slice_equals(buffer_slice(&shown), buffer_slice(&other)) && again.state == ESCAPE_TEXT);
    return true;
}

const struct part parts[] = {
    {"output", take_output},
    {0},
};
