#include "source/scanner/rust_modules.h"

#include "model/value.h"
#include "source/scan_order.h"

#define MAX_DEPTH 32

struct search {
    rust_file_reader *read;
    void *context;
    struct buffer *sources;
    struct error *error;
    size_t lookups;
    size_t depth; /* of modules, inline or not */
};

/* Where a module is. Each folder is empty or ends in a slash. */
struct place {
    struct slice file;     /* the folder of its file, where `include!` starts */
    struct slice paths;    /* where `#[path]` starts */
    struct slice children; /* where `mod name;` looks */
};

static bool is_word_byte(char c)
{
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c & 0x80;
}

static size_t comment_length(struct slice text)
{
    size_t at = 0;
    size_t depth = 0;
    do {
        bool opens = slice_starts(slice_after(text, at), "/*");
        bool closes = slice_starts(slice_after(text, at), "*/");
        depth = depth + opens - closes;
        at += opens || closes ? 2 : 1;
    } while (depth && at < text.length);
    return at;
}

/* Of the string, or the raw name, that follows the `prefix` bytes of an r. */
static size_t raw_length(struct slice text, size_t prefix)
{
    size_t at = prefix;
    while (at < text.length && text.data[at] == '#')
        at++;
    size_t marks = at - prefix;
    if (!slice_starts(slice_after(text, at), "\"")) {
        while (at < text.length && is_word_byte(text.data[at]))
            at++;
        return at;
    }
    for (size_t due = SIZE_MAX; due && ++at < text.length;)
        due = text.data[at] == '"' ? marks : text.data[at] == '#' && due != SIZE_MAX ? due - 1 : SIZE_MAX;
    return at + 1;
}

static size_t token_length(struct slice text)
{
    char first = text.data[0];
    size_t at = 1;
    if (slice_starts(text, "//"))
        return slice_split(&text, '\n').length;
    if (slice_starts(text, "/*"))
        return comment_length(text);
    /* A lifetime has no closing quote, and a character of several bytes can be taken for one. */
    if (first == '"' || slice_starts(text, "'\\") || (first == '\'' && slice_starts(slice_after(text, 2), "'"))) {
        while (at < text.length && text.data[at] != first)
            at += text.data[at] == '\\' ? 2 : 1;
        return at + 1;
    }
    if (first == '\'' && at < text.length && text.data[at] & 0x80) {
        while (at < text.length && text.data[at] & 0x80)
            at++;
        return at + slice_starts(slice_after(text, at), "'");
    }
    while (is_word_byte(first) && at < text.length && is_word_byte(text.data[at]))
        at++;
    struct slice word = slice_first(text, at);
    return slice_is(word, "r") || slice_is(word, "br") || slice_is(word, "cr") ? raw_length(text, at) : at;
}

/* A word, a literal, or one other byte. Nothing at the end. */
static struct slice next_token(struct slice *rest)
{
    while (rest->length) {
        struct slice token = slice_first(*rest, token_length(*rest));
        *rest = slice_after(*rest, token.length);
        if (!is_space(token.data[0]) && !slice_starts(token, "//") && !slice_starts(token, "/*"))
            return token;
    }
    return *rest;
}

/* Takes the next token only if it is that. */
static bool take(struct slice *rest, const char *wanted)
{
    struct slice after = *rest;
    bool is_there = slice_is(next_token(&after), wanted);
    *rest = is_there ? after : *rest;
    return is_there;
}

/* The text of the next token if it is a plain string, and otherwise nothing. */
static struct slice peek_string(struct slice rest)
{
    struct slice token = next_token(&rest);
    return slice_starts(token, "\"") && token.length > 2 ? slice_first(slice_after(token, 1), token.length - 2)
                                                         : (struct slice){0};
}

static struct slice folder_of(struct slice path)
{
    return slice_first(path, path.length - slice_after_last(path, '/').length);
}

/* False for a path that leads out, or that has a name which starts with a dot. */
static bool resolve(struct slice folder, struct slice name, const char *suffix, struct buffer *path)
{
    if (slice_starts(name, "/") || folder.length + name.length > MAX_PATH_LENGTH)
        return false;
    buffer_append(path, slice_first(folder, folder.length - (folder.length > 0)));
    while (name.length) {
        struct slice step = slice_split(&name, '/');
        if (slice_is(step, "..") && path->length) {
            size_t above = folder_of(buffer_slice(path)).length;
            buffer_truncate(path, above - (above > 0));
        } else if (step.length && !slice_is(step, ".")) {
            if (slice_starts(step, "."))
                return false;
            buffer_append_text(path, path->length ? "/" : "");
            buffer_append(path, step);
        }
    }
    buffer_append_text(path, suffix);
    return !path->failed;
}

static bool has_file(const struct buffer *sources, struct slice path)
{
    for (struct frame fields = {.rest = buffer_slice(sources)}; fields.rest.length && !fields.broken;) {
        if (slice_equals(frame_take_bytes(&fields), path))
            return true;
        frame_take_bytes(&fields);
    }
    return false;
}

enum role {
    ROLE_DATA,
    ROLE_OWNER,  /* its modules are beside it */
    ROLE_NESTED, /* they are in the folder of its name */
};

static bool scan(struct search *search, struct slice *rest, const struct place *place);

static bool add_file(struct search *search, struct slice path, struct slice text, enum role role)
{
    if (search->sources->length + text.length > MAX_SCAN_SIZE)
        return fail(search->error, ERROR_INVALID_REQUEST, "the Rust sources come to more than the limit of 32 MB");
    frame_put_bytes(search->sources, path);
    frame_put_bytes(search->sources, text);
    SCOPED_BUFFER struct buffer own = {0};
    if (role == ROLE_NESTED)
        buffer_format(&own, "%.*s/", (int)(path.length - strlen(".rs")), path.data);
    struct place place = {folder_of(path), folder_of(path), own.length ? buffer_slice(&own) : folder_of(path)};
    return role == ROLE_DATA || scan(search, &text, &place);
}

static bool look_up(struct search *search, struct slice folder, struct slice name, const char *suffix, enum role role)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer text = {0};
    struct error error = {0};
    if (++search->lookups > MAX_SCAN_LOOKUPS)
        return fail(search->error, ERROR_INVALID_REQUEST, "the Rust sources name more than %d files",
                    MAX_SCAN_LOOKUPS / 2);
    if (!resolve(folder, name, suffix, &path) || !value_is_file_name(buffer_slice(&path)) ||
        has_file(search->sources, buffer_slice(&path)))
        return true;
    if (search->read(search->context, buffer_slice(&path), &text, &error))
        return text.failed ? fail_no_memory(search->error)
                           : add_file(search, buffer_slice(&path), buffer_slice(&text), role);
    if (error.type != ERROR_TASK)
        *search->error = error;
    return error.type == ERROR_TASK;
}

/* What follows the word `mod`. `path` is that of its attribute, if it has one. */
static bool scan_module(struct search *search, struct slice *rest, const struct place *place, struct slice path)
{
    struct slice after = *rest;
    struct slice name = next_token(&after);
    name = slice_after(name, slice_starts(name, "r#") ? 2 : 0);
    if (name.length == 0 || !is_word_byte(name.data[0]))
        return true;
    *rest = after;
    if (take(rest, ";"))
        return path.length ? look_up(search, place->paths, path, "", ROLE_OWNER)
                           : look_up(search, place->children, name, ".rs", ROLE_NESTED) &&
                                 look_up(search, place->children, name, "/mod.rs", ROLE_OWNER);
    SCOPED_BUFFER struct buffer folder = {0};
    if (!resolve(path.length ? place->paths : place->children, path.length ? path : name, "", &folder) ||
        !take(rest, "{"))
        return true;
    buffer_append_text(&folder, folder.length ? "/" : "");
    return scan(search, rest, &(struct place){place->file, buffer_slice(&folder), buffer_slice(&folder)});
}

/* To the end of the file, or of the inline module. */
static bool scan(struct search *search, struct slice *rest, const struct place *place)
{
    if (++search->depth > MAX_DEPTH)
        return fail(search->error, ERROR_INVALID_REQUEST, "the Rust modules are nested more than %d deep", MAX_DEPTH);
    struct slice path = {0};
    bool is_well = true;
    for (size_t braces = 1; is_well && braces && rest->length;) {
        struct slice token = next_token(rest);
        braces = braces + slice_is(token, "{") - slice_is(token, "}");
        if (slice_is(token, "[") && take(rest, "path") && take(rest, "=")) {
            path = peek_string(*rest);
        } else if (slice_is(token, "mod")) {
            is_well = scan_module(search, rest, place, path);
            path = (struct slice){0};
        } else if (slice_starts(token, "include") && take(rest, "!") && take(rest, "(")) {
            is_well = look_up(search, place->file, peek_string(*rest), "",
                              slice_is(token, "include") ? ROLE_OWNER : ROLE_DATA);
        }
    }
    search->depth--;
    return is_well;
}

bool rust_modules_gather(struct slice name, struct slice text, rust_file_reader *read, void *context,
                         struct buffer *sources, struct error *error)
{
    return add_file(&(struct search){read, context, sources, error}, name, text, ROLE_OWNER) &&
           (!sources->failed || fail_no_memory(error));
}
