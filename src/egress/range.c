#include "egress/range.h"

#include <inttypes.h>

#include "egress/headers.h"

/* Room for each character to be escaped three deep, in base64, in UTF-16. */
#define MARGIN_PER_BYTE 64
#define LEAST_MARGIN KILOBYTE
#define OPEN_END UINT64_MAX

uint64_t range_margin(const struct policy *policy)
{
    size_t longest = 0;
    for (const struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++)
        longest = larger(longest, secret->value.length);
    return LEAST_MARGIN + MARGIN_PER_BYTE * longest;
}

/* These two skip the blanks that follow. */
static bool take_word(struct slice *text, const char *word)
{
    bool is_there = slice_is_any_case(slice_first(*text, strlen(word)), word);
    *text = slice_trim(slice_after(*text, is_there ? strlen(word) : 0));
    return is_there;
}

/* Of up to 18 digits, so that no sum overflows. */
static bool take_number(struct slice *text, uint64_t *number)
{
    size_t count = 0;
    for (*number = 0; count < smaller(text->length, 18) && is_digit(text->data[count]); count++)
        *number = *number * 10 + (uint64_t)(text->data[count] - '0');
    *text = slice_trim(slice_after(*text, count));
    return count;
}

/* One range only. */
static bool read_wish(struct slice text, struct range *range)
{
    if (!take_word(&text, "bytes") || !take_word(&text, "="))
        return false;
    range->is_suffix = !take_number(&text, &range->first);
    if (!take_word(&text, "-"))
        return false;
    if (!take_number(&text, &range->last))
        range->last = range->is_suffix ? 0 : OPEN_END;
    return !text.length && (range->is_suffix ? range->last > 0 : range->first <= range->last);
}

/* Range, and the likes of Request-Range and x-ms-range. */
static bool asks_for_range(struct slice name)
{
    return slice_is_any_case(slice_last(name, strlen("range")), "range") && !slice_is_any_case(name, "if-range") &&
           !slice_is_any_case(name, "content-range");
}

bool range_widen(struct range *range, const char *method, struct slice name, struct buffer *value)
{
    if (!range->margin || !asks_for_range(name))
        return true;
    bool is_get = strcmp(method, "GET") == 0;
    /* Some hosts count rows so, and some say so where to write. What they answer is checked all the same. */
    bool is_other = !strcasestr(buffer_text(value), "bytes") || (!is_get && !slice_is_any_case(name, "range"));
    if (range->is_left_out || range->is_widened || (!is_other && (!is_get || !read_wish(buffer_slice(value), range))))
        return false;
    range->was_sent = true;
    if (is_other)
        return true;
    range->is_widened = true;
    buffer_truncate(value, 0);
    buffer_append_text(value, "bytes=");
    if (!range->is_suffix)
        buffer_append_number(value, range->first - smaller(range->first, range->margin));
    buffer_append_byte(value, '-');
    if (range->last != OPEN_END)
        buffer_append_number(value, range->last + range->margin);
    return true;
}

struct part {
    uint64_t first;
    uint64_t end;
    uint64_t total; /* OPEN_END if the host does not say */
};

static bool read_part(struct slice text, struct part *part)
{
    if (!take_number(&text, &part->first) || !take_word(&text, "-") || !take_number(&text, &part->end) ||
        !take_word(&text, "/"))
        return false;
    part->end++;
    part->total = OPEN_END;
    return (take_word(&text, "*") || take_number(&text, &part->total)) && !text.length && part->end <= part->total;
}

/* The offsets must be those of the body as the guest gets it, which they are not once that is decoded. */
static bool fits_body(struct slice headers, uint64_t length, const struct part *part)
{
    struct slice coding = headers_find(headers, "content-encoding");
    return part->first < part->end && (length == UNKNOWN_LENGTH || part->first + length == part->end) &&
           (!coding.length || slice_is_any_case(coding, "identity"));
}

static void restate(struct buffer *headers, const struct part *got, uint64_t first, uint64_t end)
{
    SCOPED_BUFFER struct buffer text = {0};
    if (first < end)
        buffer_format(&text, "bytes %" PRIu64 "-%" PRIu64 "/", first, end - 1);
    else
        buffer_append_text(&text, "bytes */");
    if (got->total == OPEN_END)
        buffer_append_byte(&text, '*');
    else
        buffer_append_number(&text, got->total);
    headers_drop(headers, "content-range content-md5 content-digest");
    headers_add(headers, slice_of("Content-Range"), buffer_slice(&text));
    headers->failed |= text.failed;
}

/* A careless host sends a part with the status of a whole. */
static bool could_be_part(const struct range *range, uint64_t length)
{
    if (length == UNKNOWN_LENGTH)
        return true;
    if (range->is_suffix)
        return length == range->last + range->margin;
    uint64_t first = range->first - smaller(range->first, range->margin);
    uint64_t asked = add_saturating(range->last, range->margin + 1) - first;
    return first ? length <= asked : length == asked;
}

enum range_verdict range_judge(const struct range *range, int status, uint64_t length, struct buffer *headers,
                               struct range_cut *cut)
{
    struct slice stated = headers_find(buffer_slice(headers), "content-range");
    bool is_bytes = take_word(&stated, "bytes");
    bool is_part =
        is_bytes ? status / 100 == 2 : status == 206 && (range->is_widened || (range->was_sent && !stated.length));
    is_part |= status == 200 && range->is_widened && could_be_part(range, length);
    struct part got;
    if (!range->margin || !is_part)
        return RANGE_NONE;
    /* Some hosts say so how much of an upload they have. */
    if (!range->is_widened && !length)
        return RANGE_NONE;
    if (!is_bytes || !read_part(stated, &got))
        return RANGE_UNCHECKED;
    if (!range->is_widened)
        return got.first == 0 && got.end == got.total ? RANGE_NONE : RANGE_UNCHECKED;
    /* What is packed can be checked only from its start. */
    struct slice type = headers_find(buffer_slice(headers), "content-type");
    bool is_packed = type.length && memmem(type.data, type.length, "zip", strlen("zip"));
    if (!fits_body(buffer_slice(headers), length, &got) || (is_packed && got.first))
        return RANGE_UNCHECKED;

    /* The host may have sent less than it was asked for. */
    uint64_t safe_first = got.first ? got.first + range->margin : 0;
    uint64_t safe_end = got.end == got.total ? got.end : got.end - smaller(got.end, range->margin);
    uint64_t first = range->is_suffix ? got.total - smaller(got.total, range->last) : range->first;
    if (first < got.total && (first < safe_first || first >= safe_end))
        return RANGE_UNCHECKED;
    uint64_t end = larger(first, range->is_suffix ? safe_end : smaller(add_saturating(range->last, 1), safe_end));
    *cut = (struct range_cut){first - smaller(first, got.first), end - first, got.end - got.first, got.first > 0};
    restate(headers, &got, first, end);
    return RANGE_CUT;
}
