#include "model/secrets/scrubber.h"

#include "base/text.h"
#include "model/secrets/echoes.h"

/* How much longer than its secret an echo may be, by escapes and encodings, and still be found across pieces. */
#define GROWTH 16
#define LEAST_WINDOW KILOBYTE
#define LEAST_WRAPPED_LINE 16

static void overwrite(struct buffer *out, struct slice echo)
{
    for (size_t i = 0; i < echo.length; i++)
        buffer_append_byte(out, echo.data[i] ? 'x' : '\0');
}

/* It keeps back `most_kept` bytes, or a window's worth if that is less. */
static void let_out(struct scrubber *scrubber, size_t most_kept, struct buffer *out)
{
    SCOPED_ECHOES struct echoes echoes = {0};
    SCOPED_NEEDLES struct needles needles;
    struct slice text = buffer_slice(&scrubber->text);
    needles_make(&needles, scrubber->policy);
    if (scrubber->text.failed || !echoes_find(&echoes, &needles, text)) {
        scrubber->sent = text.length;
        out->failed = true;
        return;
    }
    size_t window = larger(scrubber->least_window, LEAST_WINDOW + GROWTH * needles.longest);
    size_t cut = text.length - smaller(text.length, smaller(most_kept, window));
    EACH_ECHO (&echoes) {
        if (echo->end <= scrubber->sent || echo->start >= cut)
            continue;
        buffer_append(out, slice_after(slice_first(text, echo->start), scrubber->sent));
        if (scrubber->is_in_place)
            overwrite(out, slice_after(slice_first(text, echo->end), larger(echo->start, scrubber->sent)));
        else
            buffer_append(out, echo_stand_in(&echoes, echo));
        scrubber->sent = echo->end;
    }
    buffer_append(out, slice_after(slice_first(text, cut), scrubber->sent));
    scrubber->sent = larger(scrubber->sent, cut);
    size_t forgotten = scrubber->sent - smaller(scrubber->sent, window);
    buffer_drop_front(&scrubber->text, forgotten);
    scrubber->sent -= forgotten;
}

void scrubber_add(struct scrubber *scrubber, struct slice bytes, struct buffer *out)
{
    buffer_append(scrubber->policy->secret_count ? &scrubber->text : out, bytes);
    if (scrubber->policy->secret_count)
        let_out(scrubber, SIZE_MAX, out);
}

void scrubber_flush(struct scrubber *scrubber, struct buffer *out)
{
    if (scrubber_held(scrubber).length)
        let_out(scrubber, 0, out);
}

/* What a word is depends on the kinds of character that the secrets have, and on nothing else of them. */
static const char *find_separators(const struct policy *policy)
{
    const char *separators = " \t\r\n\",<>()[]}";
    for (const struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++) {
        struct slice value = buffer_slice(&secret->value);
        if (slice_starts(value, "Bearer ") || slice_starts(value, "Basic "))
            value = slice_after_last(value, ' ');
        if (slice_has(value, ' ') || slice_has(value, '\t'))
            return "\r\n";
        if (!text_is_made_of(value, "-_.+/=~:"))
            separators = " \t\r\n";
    }
    return separators;
}

/* A brace may close an escape. */
static size_t word_start(struct slice text, size_t end, const char *separators)
{
    for (; end; end--) {
        char last = text.data[end - 1];
        if (slice_has(slice_of(separators), last) &&
            !(last == '}' && slice_has(slice_last(slice_first(text, end), strlen("\\u{10FFFF}")), '\\')))
            break;
    }
    return end;
}

static size_t settled_length(struct slice text, const char *separators)
{
    for (size_t cut = word_start(text, text.length, separators);;) {
        size_t end = cut;
        while (end && is_space(text.data[end - 1]))
            end--;
        size_t start = word_start(text, end, " \t\r\n\",<>()[]{}");
        bool is_wrapped = text_count(slice_after(slice_first(text, cut), end), '\n') == 1;
        if (!is_wrapped || end - start < LEAST_WRAPPED_LINE)
            return cut;
        cut = word_start(text, end, separators);
    }
}

void scrubber_pause(struct scrubber *scrubber, struct buffer *out)
{
    struct slice text = buffer_slice(&scrubber->text);
    size_t settled = settled_length(text, find_separators(scrubber->policy));
    if (settled > scrubber->sent)
        let_out(scrubber, text.length - settled, out);
}

void scrubber_free(struct scrubber *scrubber)
{
    buffer_free(&scrubber->text);
}
