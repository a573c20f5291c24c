#include "model/request/hints.h"

#include <stdio.h>

#include "base/text.h"
#include "model/policy/policy.h"
#include "model/request/fields.h"

static const struct field *field_of_flag(struct slice flag)
{
    for (const struct field *field = request_fields; field->name; field++)
        if (field->flag && slice_is(flag, field->flag))
            return field;
    return NULL;
}

static struct slice take_while(struct slice *text, size_t length)
{
    struct slice taken = slice_first(*text, length);
    *text = slice_after(*text, length);
    return taken;
}

/* The word after a flag, if that is its value and not the rest of the sentence. `rest` ends in a NUL. */
static struct slice take_value(const struct field *field, struct slice *rest)
{
    bool is_engine = strcmp(field->name, "engine") == 0;
    if (!slice_starts(*rest, " ") || (field->kind != FLAG_LIST && !is_engine))
        return (struct slice){0};
    struct slice after = slice_after(*rest, 1);
    bool is_quoted = slice_starts(after, "'");
    after = slice_after(after, is_quoted);
    struct slice word = take_while(&after, strcspn(after.data, is_quoted ? "'" : " ,;)"));
    if (is_engine ? engine_from_word(word) == ENGINE_COUNT
                  : !is_quoted && slice_equals(word, text_nearest(word, "and or in to that for")))
        return (struct slice){0};
    *rest = slice_after(after, is_quoted);
    return word;
}

static void put_field(struct buffer *out, const struct field *field, struct slice value)
{
    buffer_append_text(out, field->name);
    if (value.length == 0)
        return;
    buffer_append_text(out, field->kind == FLAG_LIST ? "=[" : "=");
    json_write_string(out, value);
    buffer_append_text(out, field->kind == FLAG_LIST ? "]" : "");
}

/* Takes the flag that `rest` starts with. True if the policy has a key of its name. */
static bool reword_flag(struct slice *rest, struct buffer *out)
{
    struct slice flag = take_while(rest, strspn(rest->data, "-abcdefghijklmnopqrstuvwxyz"));
    struct slice before = buffer_slice(out);
    const struct field *field = field_of_flag(flag);
    if (!field || (before.length && !slice_ends(before, " ") && !slice_ends(before, "(")) ||
        slice_ends(before, "cloche run ")) {
        buffer_append(out, flag);
    } else if (slice_ends(before, " (") && slice_ends(slice_first(before, before.length - 2), field->name) &&
               slice_starts(*rest, ")")) {
        buffer_truncate(out, before.length - 2); /* as in "max_retries (--retries)" */
        *rest = slice_after(*rest, 1);
    } else {
        put_field(out, field, take_value(field, rest));
        return policy_is_request_key(slice_of(field->name));
    }
    return false;
}

void hint_reword(struct buffer *hint, enum audience audience)
{
    if (audience == AUDIENCE_COMMAND || !strstr(buffer_text(hint), "--"))
        return;
    struct buffer out = {0};
    bool names_key = false;
    struct slice rest = slice_of(buffer_text(hint));
    for (const char *flag = NULL; (flag = strstr(rest.data, "--"));) {
        buffer_append(&out, take_while(&rest, (size_t)(flag - rest.data)));
        names_key |= reword_flag(&rest, &out);
    }
    buffer_append(&out, rest);
    buffer_append_text(&out, names_key && audience == AUDIENCE_TOKEN ? HINT_FOR_TOKEN : "");
    buffer_free(hint);
    *hint = out;
}

void hint_reword_error(struct error *error, enum audience audience)
{
    SCOPED_BUFFER struct buffer hint = {0};
    buffer_append_text(&hint, error->hint);
    hint_reword(&hint, audience);
    error_set_hint(error, "%s", buffer_text(&hint));
}
