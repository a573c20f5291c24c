#include "model/scrub.h"

#include "base/text.h"

static void escape(struct buffer *out, struct slice value, const char *special)
{
    for (size_t i = 0; i < value.length; i++) {
        if (slice_has(slice_of(special), value.data[i]))
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, value.data[i]);
    }
}

void scrub_bytes(const struct policy *policy, struct buffer *bytes)
{
    /* Some encoders of JSON escape the slash too. */
    static const char *const escapings[] = {"", "\"\\", "\"\\/"};
    for (const struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++) {
        size_t last_length = 0;
        for (size_t i = 0; i < COUNT_OF(escapings); i++) {
            SCOPED_BUFFER struct buffer echo = {0};
            escape(&echo, buffer_slice(&secret->value), escapings[i]);
            bytes->failed |= echo.failed;
            if (echo.length != last_length)
                text_replace(bytes, buffer_slice(&echo), buffer_slice(&secret->placeholder));
            last_length = echo.length;
        }
    }
}

static void scrub_strings(struct buffer *json, struct slice echo, struct slice placeholder)
{
    struct buffer clean = {.failed = json->failed};
    bool in_string = false;
    for (struct slice rest = buffer_slice(json); rest.length;) {
        bool is_echo = in_string && slice_equals(slice_first(rest, echo.length), echo);
        size_t step = is_echo ? echo.length : slice_starts(rest, "\\u") ? 6 : rest.data[0] == '\\' ? 2 : 1;
        in_string ^= rest.data[0] == '"';
        buffer_append(&clean, is_echo ? placeholder : slice_first(rest, step));
        rest = slice_after(rest, step);
    }
    buffer_free(json);
    *json = clean;
}

void scrub_json(const struct policy *policy, struct buffer *json)
{
    for (const struct secret *secret = policy->secrets; json->length && secret < policy->secrets + policy->secret_count;
         secret++) {
        SCOPED_BUFFER struct buffer echo = {0};
        escape(&echo, buffer_slice(&secret->value), "\"\\");
        json->failed |= echo.failed;
        if (echo.length && memmem(json->data, json->length, echo.data, echo.length))
            scrub_strings(json, buffer_slice(&echo), buffer_slice(&secret->placeholder));
    }
}

void scrub_envelope(const struct policy *policy, struct envelope *envelope)
{
    struct outcome *outcome = &envelope->outcome;
    struct buffer *const texts[] = {&outcome->failure.message,      &outcome->failure.exception,
                                    &outcome->failure.traceback,    &outcome->failure.hint,
                                    &outcome->standard_output.text, &outcome->standard_error.text};
    struct buffer *const jsons[] = {&outcome->result, &outcome->outputs, &outcome->files, &envelope->host_requests,
                                    &envelope->denials};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        scrub_bytes(policy, texts[i]);
    for (size_t i = 0; i < COUNT_OF(jsons); i++)
        scrub_json(policy, jsons[i]);
}
