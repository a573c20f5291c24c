#include "source/scanner/outline.h"

static size_t count_leading(struct slice text, char byte)
{
    size_t count = 0;
    while (count < text.length && text.data[count] == byte)
        count++;
    return count;
}

static struct slice take_word(struct slice *text)
{
    *text = slice_trim(*text);
    size_t length = 0;
    while (length < text->length && !is_space(text->data[length]))
        length++;
    struct slice word = slice_first(*text, length);
    *text = slice_after(*text, length);
    return word;
}

static struct slice drop_fence(struct slice text, struct slice *tag)
{
    *tag = (struct slice){0};
    struct slice body = slice_trim(text);
    char mark = slice_starts(body, "~") ? '~' : '`';
    struct slice opening = slice_split(&body, '\n');
    size_t width = count_leading(opening, mark);
    opening = slice_after(opening, width);
    size_t closing = 0;
    while (closing < body.length && body.data[body.length - 1 - closing] == mark)
        closing++;
    if (width < 3 || closing < width || slice_has(opening, mark))
        return text;

    *tag = take_word(&opening);
    body.length -= closing;
    struct slice last_line = slice_after_last(body, '\n');
    /* A fence that closes on the code's own line leaves that code any backtick of its own. */
    body.length += slice_trim(last_line).length ? closing - width : -last_line.length;
    return body;
}

static enum language language_of_shebang(struct slice text)
{
    struct slice line = slice_split(&text, '\n');
    if (!slice_starts(line, "#!"))
        return LANGUAGE_UNKNOWN;
    enum language language = LANGUAGE_UNKNOWN;
    for (line = slice_after(line, 2); line.length && !language;) {
        struct slice program = slice_after_last(take_word(&line), '/');
        language = language_from_word(slice_split(&program, '.'));
    }
    return language;
}

struct outline outline_find(struct slice text)
{
    struct slice tag;
    struct slice code = drop_fence(text, &tag);
    enum language language = language_from_word(tag);
    return (struct outline){text.length ? (size_t)(code.data - text.data) : 0, code.length,
                            language ? language : language_of_shebang(code)};
}
