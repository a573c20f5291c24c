/* The scrubbing of secrets: any text, and a secret in any spelling within any text. */
#include "base/text.h"
#include "fuzzing.h"
#include "model/secrets/scrub.h"

#define PLACEHOLDER "cloche-secret-KEY-placeholder"
/* Each character that an escape can start with, text that looks escaped, and more than ASCII. */
#define AWKWARD "pa\\ss%41&amp;\"w/+ \xC3\xA9\xF0\x9F\x94\x91>>>???"

static const struct policy *policy_with(struct slice secret)
{
    static struct policy policy;
    if (!policy.document)
        must_read_policy(&policy, "{\"secrets\":{\"KEY\":{\"from_env\":\"KEY\",\"hosts\":[\"api.test\"]}}}");
    buffer_clear(&policy.secrets[0].value);
    buffer_append(&policy.secrets[0].value, secret);
    return &policy;
}

/* A line that is the secret, then the text. */
static bool take_text(struct slice input)
{
    struct slice secret = slice_split(&input, '\n');
    if (!secret.length || secret.length > 64 || !utf8_is_valid(secret) || slice_has(secret, '\0'))
        return false;
    const struct policy *policy = policy_with(secret);
    SCOPED_BUFFER struct buffer bytes = {0};
    SCOPED_BUFFER struct buffer masked = {0};
    SCOPED_BUFFER struct buffer json = {0};
    buffer_append(&bytes, input);
    buffer_append(&masked, input);
    json_write_string(&json, input);
    scrub_bytes(policy, &bytes);
    scrub_in_place(policy, &masked);
    scrub_json(policy, &json);
    check_json(&json);
    CHECK(!bytes.failed && masked.length == input.length);
    bool has_echo = scrub_would_change(policy, input);
    CHECK(has_echo || !input.length || !memmem(input.data, input.length, secret.data, secret.length));
    CHECK(has_echo || (slice_equals(buffer_slice(&bytes), input) && slice_equals(buffer_slice(&masked), input)));
    return has_echo;
}

/* As an ordinary encoder does: always its own first character, never a letter or a digit, and the rest by `dice`. */
static void escape(struct buffer *out, struct slice text, char kind, struct slice dice)
{
    for (size_t i = 0; i < text.length; i++) {
        unsigned byte = (uint8_t)text.data[i];
        unsigned die = dice.length ? (uint8_t)dice.data[i % dice.length] : 1;
        if (!slice_has(slice_of("\\%&#;"), (char)byte) &&
            (die % 3 == 0 || text_is_made_of((struct slice){text.data + i, 1}, "") || (kind != '%' && byte >= 0x80)))
            buffer_append_byte(out, (char)byte);
        else if (kind == '%')
            buffer_format(out, die % 3 == 1 ? "%%%02x" : "%%%02X", byte);
        else if (kind == '&')
            buffer_format(out, die % 3 == 1 ? "&#%u;" : "&#x%X;", byte);
        else
            buffer_format(out, die % 3 == 1 && byte > ' ' && byte <= '~' ? "\\%c" : "\\u%04x", byte);
    }
}

static void encode(struct buffer *out, struct slice text, char kind, struct slice dice)
{
    SCOPED_BUFFER struct buffer line = {0};
    if (kind == 'u')
        base64url_encode(out, text);
    else if (kind == 'b')
        base64_encode(&line, text);
    else
        escape(out, text, kind, dice);
    for (struct slice rest = buffer_slice(&line); rest.length; rest = slice_after(rest, 20))
        buffer_format(out, "%.*s\r\n", (int)smaller(rest.length, 20), rest.data);
}

/* Lines: up to three encodings, innermost first; the dice; what comes before the secret; and what comes after. */
static bool take_spelling(struct slice input)
{
    struct slice kinds = slice_split(&input, '\n');
    struct slice dice = slice_split(&input, '\n');
    if (kinds.length > 3 || input.length > 200)
        return false;
    SCOPED_BUFFER struct buffer text = {0};
    buffer_append(&text, slice_split(&input, '\n'));
    buffer_append_text(&text, "=" AWKWARD ",");
    buffer_append(&text, input);
    for (size_t i = 0; i < kinds.length; i++) {
        struct buffer outer = {0};
        if (!slice_has(slice_of("\\%&bu"), kinds.data[i]))
            return false;
        encode(&outer, buffer_slice(&text), kinds.data[i], dice);
        buffer_free(&text);
        text = outer;
    }
    const struct policy *policy = policy_with(slice_of(AWKWARD));
    CHECK(scrub_would_change(policy, buffer_slice(&text)));
    scrub_bytes(policy, &text);
    CHECK(!scrub_would_change(policy, buffer_slice(&text)));
    CHECK(slice_has(kinds, 'b') || slice_has(kinds, 'u') || has_text(buffer_slice(&text), PLACEHOLDER));
    return true;
}

const struct part parts[] = {{"text", take_text}, {"spelling", take_spelling}, {0}};
