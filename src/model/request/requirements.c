#include "model/request/requirements.h"

#include "base/text.h"

#define MAX_ENTRIES 200
#define MAX_ENTRY_LENGTH 200
#define EXAMPLES "write a name, then any extras and versions: pandas, \"pandas>=2,<4\" or \"httpx[http2]==0.27.*\""

static bool is_alphanumeric(char c)
{
    return is_digit(c) || (c >= 'a' && c <= 'z');
}

static bool take(struct slice *rest, const char *text)
{
    bool found = slice_starts(*rest, text);
    *rest = slice_after(*rest, found ? strlen(text) : 0);
    return found;
}

/* `words` are separated by spaces, and the first that fits is taken. */
static bool take_one_of(struct slice *rest, const char *words)
{
    for (struct slice list = slice_of(words); list.length;) {
        struct slice word = slice_split(&list, ' ');
        if (slice_equals(slice_first(*rest, word.length), word)) {
            *rest = slice_after(*rest, word.length);
            return true;
        }
    }
    return false;
}

static bool take_digits(struct slice *rest)
{
    size_t count = 0;
    while (count < rest->length && is_digit(rest->data[count]))
        count++;
    *rest = slice_after(*rest, count);
    return count > 0;
}

static bool is_name(struct slice text)
{
    return text_is_made_of(text, "-_.") && is_alphanumeric(text.data[0]) && is_alphanumeric(text.data[text.length - 1]);
}

/* pip and uv take whatever ends like this for a file. */
static bool is_archive(struct slice text)
{
    static const char *const endings[] = {".whl", ".zip",    ".egg",    ".tar",    ".tgz",     ".tbz",     ".txz",
                                          ".tlz", ".tar.gz", ".tar.xz", ".tar.lz", ".tar.bz2", ".tar.zst", ".tar.lzma"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (slice_ends(text, endings[i]))
            return true;
    return false;
}

static bool write_name(struct slice text, struct buffer *out)
{
    if (!is_name(text))
        return false;
    for (size_t i = 0; i < text.length; i++) {
        if (is_alphanumeric(text.data[i]))
            buffer_append_byte(out, text.data[i]);
        else if (is_alphanumeric(text.data[i + 1]))
            buffer_append_byte(out, '-');
    }
    return true;
}

/* Such as the ".post1" of a version. */
static void skip_label(struct slice *rest, const char *labels)
{
    struct slice after = *rest;
    take_one_of(&after, ". - _");
    if (!take_one_of(&after, labels))
        return;
    *rest = after;
    take_one_of(&after, ". - _");
    if (take_digits(&after))
        *rest = after;
}

/* PEP 440. */
static bool is_version(struct slice text, struct slice comparison)
{
    bool is_equality = slice_ends(comparison, "==") || slice_is(comparison, "!=");
    take(&text, "v");
    if (!take_digits(&text) || (take(&text, "!") && !take_digits(&text)))
        return false;
    size_t parts = 1;
    for (struct slice after = text; take(&after, ".") && take_digits(&after); parts++)
        text = after;
    if (slice_is(text, ".*"))
        return is_equality;
    skip_label(&text, "alpha beta preview pre rc a b c");
    struct slice after = text;
    if (take(&after, "-") && take_digits(&after))
        text = after;
    else
        skip_label(&text, "post rev r");
    skip_label(&text, "dev");
    if (take(&text, "+"))
        return is_equality && is_name(text) && !is_archive(text);
    return text.length == 0 && (parts > 1 || !slice_is(comparison, "~="));
}

static bool write_specifier(struct slice text, struct buffer *out)
{
    struct slice version = text;
    if (!take_one_of(&version, "=== == != ~= <= >= < >"))
        return false;
    struct slice comparison = slice_first(text, text.length - version.length);
    buffer_append(out, comparison);
    buffer_append(out, slice_trim(version));
    return is_version(slice_trim(version), comparison);
}

static int compare_slices(const void *a, const void *b)
{
    return slice_compare(*(const struct slice *)a, *(const struct slice *)b);
}

/* Each of `items` ends in `separator`. They are written in order, once each, with it only between them. */
static void write_sorted(const struct buffer *items, char separator, struct buffer *out)
{
    struct slice sorted[MAX_ENTRIES + MAX_ENTRY_LENGTH];
    size_t count = 0;
    for (struct slice rest = buffer_slice(items); rest.length && count < COUNT_OF(sorted);)
        sorted[count++] = slice_split(&rest, separator);
    qsort(sorted, count, sizeof *sorted, compare_slices);
    for (size_t i = 0; i < count; i++) {
        if (i && slice_equals(sorted[i], sorted[i - 1]))
            continue;
        if (i)
            buffer_append_byte(out, separator);
        buffer_append(out, sorted[i]);
    }
    out->failed |= items->failed;
}

static bool write_list(struct slice list, bool (*write_item)(struct slice, struct buffer *), struct buffer *out)
{
    SCOPED_BUFFER struct buffer items = {0};
    for (size_t left = text_count(list, ',') + 1; left; left--) {
        if (!write_item(slice_trim(slice_split(&list, ',')), &items))
            return false;
        buffer_append_byte(&items, ',');
    }
    write_sorted(&items, ',', out);
    return true;
}

/* `text` is in lower case. Returns what is wrong with it, or NULL. */
static const char *write_requirement(struct slice text, struct buffer *out)
{
    if (slice_starts(text, "-"))
        return "is an option, not a package";
    if (slice_has(text, ';'))
        return "has an environment marker, which is not allowed";
    if (slice_starts(text, ".") || slice_has(text, '/') || slice_has(text, '\\') || slice_has(text, '@') ||
        slice_has(text, ':'))
        return "is a URL or a path, but packages come only from the index";
    size_t length = 0;
    while (length < text.length && text_is_made_of((struct slice){text.data + length, 1}, "-_."))
        length++;
    if (is_archive(slice_first(text, length)) || is_archive(text))
        return "is a file, but packages come only from the index";
    if (!write_name(slice_first(text, length), out))
        return "does not start with a package's name";

    struct slice rest = slice_trim(slice_after(text, length));
    if (take(&rest, "[")) {
        buffer_append_byte(out, '[');
        if (!slice_has(rest, ']') || !write_list(slice_split(&rest, ']'), write_name, out))
            return "has extras that cannot be read";
        buffer_append_byte(out, ']');
        rest = slice_trim(rest);
    }
    if (slice_ends(rest, ")") && take(&rest, "("))
        rest.length--;
    if (rest.length && !write_list(rest, write_specifier, out))
        return "is not one package with its versions";
    return NULL;
}

bool requirements_normalise_one(yyjson_val *entry, struct buffer *out, struct error *error)
{
    struct slice text = json_text(entry);
    char lower[MAX_ENTRY_LENGTH];
    if (!yyjson_is_str(entry))
        return fail(error, ERROR_INVALID_REQUEST, "packages: each entry must be a string");
    if (text.length > sizeof lower)
        return fail(error, ERROR_INVALID_REQUEST, "packages: an entry is longer than %zu bytes", sizeof lower);
    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = (unsigned char)text.data[i];
        if ((c < ' ' && c != '\t') || c > '~')
            return fail(error, ERROR_INVALID_REQUEST, "packages: an entry has a character that is not printable ASCII");
        lower[i] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    const char *fault = write_requirement(slice_trim((struct slice){lower, text.length}), out);
    return !fault || fail(error, ERROR_INVALID_REQUEST, "packages: \"%.*s\" %s", SHOWN(text), fault);
}

bool requirements_normalise(yyjson_val *entries, struct buffer *out, struct error *error)
{
    if (!yyjson_is_arr(entries))
        return fail(error, ERROR_INVALID_REQUEST, "packages must be an array of strings");
    if (yyjson_arr_size(entries) > MAX_ENTRIES)
        return fail(error, ERROR_INVALID_REQUEST, "packages has more than %d entries", MAX_ENTRIES);
    SCOPED_BUFFER struct buffer items = {0};
    yyjson_arr_iter list = yyjson_arr_iter_with(entries);
    for (yyjson_val *entry = NULL; (entry = yyjson_arr_iter_next(&list));) {
        if (!requirements_normalise_one(entry, &items, error))
            return with_hint(error, EXAMPLES);
        buffer_append_byte(&items, ' ');
    }
    write_sorted(&items, ' ', out);
    return !out->failed || fail_no_memory(error);
}

bool requirements_check(yyjson_val *entries, struct error *error)
{
    SCOPED_BUFFER struct buffer unused = {0};
    return requirements_normalise(entries, &unused, error);
}
