#include "cli/terminal.h"

#include <stdarg.h>
#include <stdio.h>

#include "authority/approval.h"
#include "base/file.h"
#include "base/text.h"

static void append_harmless(struct buffer *out, struct slice text)
{
    while (text.length) {
        bool valid = true;
        struct slice character = slice_first(text, utf8_next(text, &valid));
        uint8_t first = (uint8_t)character.data[0];
        uint8_t last = (uint8_t)character.data[character.length - 1];
        bool is_control = first < ' ' || first == 0x7F || (first == 0xC2 && last < 0xA0);
        if (!valid)
            buffer_append_text(out, REPLACEMENT_CHARACTER);
        else if (is_control && !is_space((char)first))
            buffer_format(out, "\\u%04x", last);
        else
            buffer_append(out, character);
        text = slice_after(text, character.length);
    }
}

void terminal_append_time(struct buffer *out, uint64_t time)
{
    char text[40] = "";
    struct tm parts;
    if (localtime_r(&(time_t){(time_t)(time / 1000)}, &parts))
        strftime(text, sizeof text, "%F %T", &parts);
    buffer_append_text(out, text);
}

bool terminal_write(int fd, struct slice text)
{
    if (text.length == 0 || !isatty(fd))
        return file_write_all(fd, text);
    SCOPED_BUFFER struct buffer harmless = {0};
    append_harmless(&harmless, text);
    return !harmless.failed && file_write_all(fd, buffer_slice(&harmless));
}

bool terminal_print(const struct buffer *text, struct error *error)
{
    return (!text->failed || fail_no_memory(error)) &&
           (terminal_write(STDOUT_FILENO, buffer_slice(text)) ||
            fail_errno(error, ERROR_INTERNAL, "cannot write to standard output"));
}

void terminal_announce(void *context, const struct approval_request *approval)
{
    (void)context;
    terminal_say("cloche: waiting for a person, who can decide in another terminal with: cloche approve %.12s",
                 approval->id);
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
