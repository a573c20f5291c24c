#include "model/secrets/scrubber.h"

#include "model/secrets/echoes.h"

/* How much longer than its secret an echo may be, by escapes and encodings, and still be found across pieces. */
#define GROWTH 16
#define LEAST_WINDOW KILOBYTE

static void let_out(struct scrubber *scrubber, bool keeps_back, struct buffer *out)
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
    size_t window = LEAST_WINDOW + GROWTH * needles.longest;
    size_t cut = keeps_back ? text.length - smaller(text.length, window) : text.length;
    EACH_ECHO (&echoes) {
        if (echo->end <= scrubber->sent || echo->start >= cut)
            continue;
        buffer_append(out, slice_after(slice_first(text, echo->start), scrubber->sent));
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
        let_out(scrubber, true, out);
}

void scrubber_flush(struct scrubber *scrubber, struct buffer *out)
{
    if (scrubber_held(scrubber).length)
        let_out(scrubber, false, out);
}

void scrubber_free(struct scrubber *scrubber)
{
    buffer_free(&scrubber->text);
}
