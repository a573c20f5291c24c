/* terminal_append_line() and terminal_append_visible(), of cli/terminal.h. */
#include "base/text.h"
#include "cli/terminal.h"

/* Long lines are folded here, since what the terminal wraps would start at the margin, where Cloche's own lines do. */
#define WIDTH 78

/* Controls, formats, separators, spaces other than the plain one, fillers, selectors, tags and private use. */
static const uint32_t unseen[][2] = {
    {0x0, 0x1F},         {0x7F, 0xA0},       {0xAD, 0xAD},       {0x34F, 0x34F},     {0x600, 0x605},
    {0x61C, 0x61C},      {0x6DD, 0x6DD},     {0x70F, 0x70F},     {0x890, 0x891},     {0x8E2, 0x8E2},
    {0x115F, 0x1160},    {0x1680, 0x1680},   {0x17B4, 0x17B5},   {0x180B, 0x180F},   {0x2000, 0x200F},
    {0x2028, 0x202F},    {0x205F, 0x206F},   {0x2800, 0x2800},   {0x3000, 0x3000},   {0x3164, 0x3164},
    {0xE000, 0xF8FF},    {0xFE00, 0xFE0F},   {0xFEFF, 0xFEFF},   {0xFFA0, 0xFFA0},   {0xFFF0, 0xFFFC},
    {0x110BD, 0x110BD},  {0x110CD, 0x110CD}, {0x13430, 0x1343F}, {0x1BCA0, 0x1BCA3}, {0x1D173, 0x1D17A},
    {0xE0000, 0x10FFFF},
};

static uint32_t code_point(struct slice character)
{
    uint32_t point = (uint8_t)character.data[0] & (character.length == 1 ? 0x7FU : 0xFFU >> (character.length + 1));
    for (size_t i = 1; i < character.length; i++)
        point = point << 6 | ((uint8_t)character.data[i] & 0x3FU);
    return point;
}

static bool is_unseen(uint32_t point)
{
    for (size_t i = 0; i < COUNT_OF(unseen) && point >= unseen[i][0]; i++)
        if (point <= unseen[i][1])
            return true;
    return false;
}

/* Takes one character, and returns about how many columns it was shown in. */
static size_t take_character(struct buffer *out, struct slice *text)
{
    bool valid = true;
    size_t before = out->length;
    struct slice character = slice_first(*text, utf8_next(*text, &valid));
    uint32_t point = valid ? code_point(character) : 0;
    *text = slice_after(*text, valid ? character.length : 1);
    if (!valid) {
        buffer_format(out, "\\x%02x", (uint8_t)character.data[0]);
    } else if (point == '\t') {
        buffer_append_text(out, "\\t  ");
    } else if (is_unseen(point)) {
        buffer_format(out, point > 0xFFFF ? "\\U%08x" : "\\u%04x", point);
    } else {
        buffer_append(out, character);
        return point < 0x1100 ? 1 : 2;
    }
    return out->length - before;
}

void terminal_append_line(struct buffer *out, struct slice text)
{
    while (text.length)
        take_character(out, &text);
}

void terminal_append_visible(struct buffer *out, struct slice text, const char *indent)
{
    do {
        struct slice line = slice_split(&text, '\n');
        buffer_append_text(out, indent);
        for (size_t column = strlen(indent); line.length; column += take_character(out, &line)) {
            /* With room for the longest escape, unless it is a plain character that comes. */
            if (column + (line.data[0] >= ' ' && line.data[0] < 0x7F ? 1 : 10) > WIDTH && column > strlen(indent) + 2) {
                buffer_format(out, "\n%s\u21AA ", indent);
                column = strlen(indent) + 2;
            }
        }
        buffer_append_byte(out, '\n');
    } while (text.length);
}
