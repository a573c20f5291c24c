#include "model/secrets/scrub.h"

#include "model/secrets/echoes.h"

static void append_scrubbed(struct buffer *out, struct slice text, const struct echoes *echoes)
{
    size_t at = 0;
    EACH_ECHO (echoes) {
        buffer_append(out, slice_after(slice_first(text, echo->start), at));
        buffer_append(out, echo_stand_in(echoes, echo));
        at = echo->end;
    }
    buffer_append(out, slice_after(text, at));
}

static void replace(struct buffer *old, struct buffer *clean)
{
    clean->failed |= old->failed;
    buffer_free(old);
    *old = *clean;
}

/* What could not be searched is not kept. */
static bool find(const struct policy *policy, struct buffer *bytes, struct echoes *echoes)
{
    if (!policy->secret_count || !bytes->length)
        return false;
    SCOPED_NEEDLES struct needles needles;
    needles_make(&needles, policy);
    if (echoes_find(echoes, &needles, buffer_slice(bytes)))
        return echoes->list.length;
    replace(bytes, &(struct buffer){.failed = true});
    return false;
}

void scrub_bytes(const struct policy *policy, struct buffer *bytes)
{
    SCOPED_ECHOES struct echoes echoes = {0};
    struct buffer clean = {0};
    if (!find(policy, bytes, &echoes))
        return;
    append_scrubbed(&clean, buffer_slice(bytes), &echoes);
    replace(bytes, &clean);
}

void scrub_in_place(const struct policy *policy, struct buffer *bytes)
{
    SCOPED_ECHOES struct echoes echoes = {0};
    if (!find(policy, bytes, &echoes))
        return;
    EACH_ECHO (&echoes)
        for (size_t i = echo->start; i < echo->end; i++)
            bytes->data[i] = bytes->data[i] ? 'x' : '\0';
}

bool scrub_would_change(const struct policy *policy, struct slice bytes)
{
    SCOPED_ECHOES struct echoes echoes = {0};
    SCOPED_NEEDLES struct needles needles;
    needles_make(&needles, policy);
    return !echoes_find(&echoes, &needles, bytes) || echoes.list.length;
}

/* The next string of `rest`, with its quotes. */
static struct slice take_string(struct slice *rest)
{
    slice_split(rest, '"');
    size_t end = 0;
    while (end < rest->length && rest->data[end] != '"')
        end += rest->data[end] == '\\' ? 2 : 1;
    struct slice string = end < rest->length ? (struct slice){rest->data - 1, end + 2} : (struct slice){0};
    *rest = slice_after(*rest, end + 1);
    return string;
}

/* Appends `string` as it should be, if that is not as it is. */
static void scrub_string(const struct needles *needles, struct slice string, struct buffer *out)
{
    SCOPED_ECHOES struct echoes echoes = {0};
    SCOPED_BUFFER struct buffer clean = {0};
    struct error ignored;
    SCOPED_JSON yyjson_doc *parsed = slice_has(string, '\\') ? json_parse(string, "a string", &ignored) : NULL;
    struct slice text =
        parsed ? json_text(yyjson_doc_get_root(parsed)) : slice_after(slice_first(string, string.length - 1), 1);
    out->failed |= !echoes_find(&echoes, needles, text);
    if (!echoes.list.length)
        return;
    append_scrubbed(&clean, text, &echoes);
    json_write_string(out, buffer_slice(&clean));
    out->failed |= clean.failed;
}

void scrub_json(const struct policy *policy, struct buffer *json)
{
    if (!policy->secret_count || !json->length)
        return;
    SCOPED_NEEDLES struct needles needles;
    needles_make(&needles, policy);
    struct buffer clean = {.failed = needles.list.failed};
    struct slice whole = buffer_slice(json);
    size_t copied = 0;
    for (struct slice rest = whole; rest.length && !clean.failed;) {
        SCOPED_BUFFER struct buffer changed = {0};
        struct slice string = take_string(&rest);
        if (string.length > needles.shortest)
            scrub_string(&needles, string, &changed);
        clean.failed |= changed.failed;
        if (!changed.length)
            continue;
        buffer_append(&clean, slice_after(slice_first(whole, (size_t)(string.data - whole.data)), copied));
        buffer_append(&clean, buffer_slice(&changed));
        copied = whole.length - rest.length;
    }
    if (!copied && !clean.failed)
        return;
    buffer_append(&clean, slice_after(whole, copied));
    replace(json, &clean);
}

void scrub_envelope(const struct policy *policy, struct envelope *envelope)
{
    struct outcome *outcome = &envelope->outcome;
    struct buffer *const texts[] = {
        &outcome->failure.message, &outcome->failure.exception,    &outcome->failure.traceback,
        &outcome->failure.hint,    &outcome->standard_output.text, &outcome->standard_error.text,
        &envelope->moved};
    struct buffer *const jsons[] = {&outcome->result,        &outcome->outputs,        &outcome->files,
                                    &outcome->files_omitted, &envelope->host_requests, &envelope->denials};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        scrub_bytes(policy, texts[i]);
    for (size_t i = 0; i < COUNT_OF(jsons); i++)
        scrub_json(policy, jsons[i]);
}
