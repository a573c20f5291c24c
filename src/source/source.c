#include "source/source.h"

#include "base/decode.h"
#include "base/text.h"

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

struct slice source_drop_fence(struct slice text, struct slice *tag)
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

/* As PEP 263 has it: a comment in the first two lines that holds "coding:" or "coding=". */
static bool declares_encoding(struct slice text)
{
    for (int i = 0; i < 2 && text.data; i++) {
        struct slice line = slice_trim(slice_split(&text, '\n'));
        if (slice_starts(line, "#") &&
            (memmem(line.data, line.length, "coding:", 7) || memmem(line.data, line.length, "coding=", 7)))
            return true;
    }
    return false;
}

/* Bash would take the CR of a Windows line end for part of the last word. The text is the request's own, and shrinks.
 */
static void drop_returns(struct slice *text)
{
    char *kept = (char *)text->data;
    size_t length = 0;
    for (size_t at = 0; at < text->length; at++)
        if (!slice_starts(slice_after(*text, at), "\r\n"))
            kept[length++] = text->data[at];
    text->length = length;
}

static bool load_module(struct source *source, const struct request *request, struct error *error)
{
    source->text = buffer_slice(&request->code);
    if (request->code_is_bytes || slice_has(source->text, '\0'))
        return true;
    fail(error, ERROR_INVALID_REQUEST, "code for the language wasm must be a binary module, not text");
    return with_hint(error, "give a .wasm file, or {\"$cloche\": \"bytes\", \"value\": BASE64}");
}

static bool load_text(struct source *source, struct request *request, struct error *error)
{
    size_t marked_length = request->code.length;
    if (!decode_text(&request->code, error))
        return false;
    bool was_marked = request->code.length != marked_length;
    struct slice tag;
    source->text = source_drop_fence((struct slice){buffer_text(&request->code), request->code.length}, &tag);

    if (!source->language)
        source->language = language_from_word(tag);
    if (!source->language)
        source->language = language_of_shebang(source->text);
    if (!source->language)
        source->language = LANGUAGE_PYTHON;
    if (source->language == LANGUAGE_SHELL)
        drop_returns(&source->text);
    source->declares_encoding =
        source->language == LANGUAGE_PYTHON && request->code_is_bytes && !was_marked && declares_encoding(source->text);

    size_t valid = request->code_is_bytes ? utf8_valid_length(source->text) : source->text.length;
    if (valid >= source->text.length || source->declares_encoding)
        return true;
    fail(error, ERROR_INVALID_REQUEST, "%s is not UTF-8 and declares no encoding: line %zu has the byte 0x%02x",
         request->file.length ? request->file.data : "the code", text_line_at(source->text, valid),
         (uint8_t)source->text.data[valid]);
    return with_hint(error, "save it as UTF-8%s",
                     source->language == LANGUAGE_PYTHON ? ", or start it with a line such as # coding: latin-1" : "");
}

bool source_examine(struct source *source, struct request *request, struct error *error)
{
    *source = (struct source){.language = request->language, .name = slice_after_last(request->file, '/')};
    if (request->frozen) {
        source->name = request->frozen->name;
        source->text = (struct slice){buffer_text(&request->code), request->code.length};
        return true;
    }
    if (!source->language && slice_has(source->name, '.'))
        source->language = language_from_word(slice_after_last(source->name, '.'));
    if (!source->language && slice_equals(slice_first(buffer_slice(&request->code), 4), (struct slice){"\0asm", 4}))
        source->language = LANGUAGE_WASM;

    bool loaded =
        (source->language == LANGUAGE_WASM ? load_module(source, request, error) : load_text(source, request, error));
    if (source->name.length == 0)
        source->name = slice_of(language_default_file(source->language));
    return loaded;
}
