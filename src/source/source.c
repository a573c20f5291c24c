#include "source/source.h"

#include "base/decode.h"
#include "base/text.h"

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

static bool may_have_outline(struct slice text, enum language language)
{
    return slice_starts(slice_trim(text), "```") || slice_starts(slice_trim(text), "~~~") ||
           (!language && slice_starts(text, "#!"));
}

static bool load_text(struct source *source, struct request *request, source_outliner *outliner, void *context,
                      struct error *error)
{
    size_t marked_length = request->code.length;
    if (!decode_text(&request->code, error))
        return false;
    bool was_marked = request->code.length != marked_length;
    struct slice whole = {buffer_text(&request->code), request->code.length};
    struct outline outline = {0, whole.length};
    if (may_have_outline(whole, source->language) && !outliner(context, whole, &outline, error))
        return false;
    source->text = slice_first(slice_after(whole, outline.start), outline.length);

    if (!source->language)
        source->language = outline.language;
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

bool source_examine(struct source *source, struct request *request, source_outliner *outliner, void *context,
                    struct error *error)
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

    bool loaded = (source->language == LANGUAGE_WASM ? load_module(source, request, error)
                                                     : load_text(source, request, outliner, context, error));
    if (source->name.length == 0)
        source->name = slice_of(language_default_file(source->language));
    return loaded;
}
