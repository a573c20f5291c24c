#include "cli/terminal.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/file.h"
#include "base/text.h"

static void append_harmless(struct buffer *out, struct slice text, bool keeps_spaces)
{
    while (text.length) {
        bool valid = true;
        struct slice character = slice_first(text, utf8_next(text, &valid));
        uint8_t first = (uint8_t)character.data[0];
        uint8_t last = (uint8_t)character.data[character.length - 1];
        bool is_control = first < ' ' || first == 0x7F || (first == 0xC2 && last < 0xA0);
        if (!valid)
            buffer_append_text(out, REPLACEMENT_CHARACTER);
        else if (is_control && !(keeps_spaces && is_space((char)first)))
            buffer_format(out, "\\u%04x", last);
        else
            buffer_append(out, character);
        text = slice_after(text, character.length);
    }
}

void terminal_append_line(struct buffer *out, struct slice text)
{
    append_harmless(out, text, false);
}

bool terminal_write(int fd, struct slice text)
{
    if (text.length == 0 || !isatty(fd))
        return file_write_all(fd, text);
    SCOPED_BUFFER struct buffer harmless = {0};
    append_harmless(&harmless, text, true);
    return !harmless.failed && file_write_all(fd, buffer_slice(&harmless));
}

void terminal_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    SCOPED_FREE char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        text = NULL;
        return;
    }
    text[length] = '\n';
    terminal_write(STDERR_FILENO, (struct slice){text, (size_t)length + 1});
}

int terminal_fail(const struct error *error)
{
    terminal_say("cloche: %s", error->message);
    if (error->hint[0])
        terminal_say("hint: %s", error->hint);
    return error_type_exit_status(error->type);
}
