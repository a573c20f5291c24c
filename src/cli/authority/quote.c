#include "cli/authority/quote.h"

#include <stdio.h>

#include "cli/terminal.h"

#define MARGIN "         | "
#define NUMBER_WIDTH 8

/* An ending other than LF or CR LF stays in the line, to be seen as an escape. */
static struct slice take_line(struct slice *text, enum language language)
{
    bool is_script = language == LANGUAGE_JAVASCRIPT || language == LANGUAGE_TYPESCRIPT;
    bool knows_returns = is_script || language == LANGUAGE_PYTHON;
    struct slice whole = *text;
    for (size_t at = 0; at < whole.length; at++) {
        struct slice rest = slice_after(whole, at);
        size_t hidden = rest.data[0] == '\n' ? 1 : knows_returns && slice_starts(rest, "\r\n") ? 2 : 0;
        size_t shown = knows_returns && rest.data[0] == '\r';
        if (is_script && (slice_starts(rest, "\xE2\x80\xA8") || slice_starts(rest, "\xE2\x80\xA9")))
            shown = 3;
        if (hidden || shown) {
            *text = slice_after(rest, hidden ? hidden : shown);
            return slice_first(whole, hidden ? at : at + shown);
        }
    }
    *text = (struct slice){0};
    return whole;
}

void quote_text(struct buffer *out, struct slice text)
{
    terminal_append_visible(out, text, MARGIN);
}

size_t quote_source(struct buffer *out, struct slice text, enum language language)
{
    size_t count = 0;
    while (text.length) {
        char number[24];
        size_t start = out->length;
        snprintf(number, sizeof number, "%*zu", NUMBER_WIDTH, ++count);
        quote_text(out, take_line(&text, language));
        if (!out->failed && strlen(number) == NUMBER_WIDTH)
            memcpy(out->data + start, number, NUMBER_WIDTH);
    }
    return count;
}
