#include "model/policy/money.h"

#include <inttypes.h>
#include <stdio.h>

#define DECIMALS 8
#define MAX_LENGTH 64

static struct slice take_digits(struct slice *text)
{
    size_t count = 0;
    while (count < text->length && is_digit(text->data[count]))
        count++;
    struct slice digits = slice_first(*text, count);
    *text = slice_after(*text, count);
    return digits;
}

static bool take(struct slice *text, const char *mark)
{
    bool found = slice_starts(*text, mark);
    *text = slice_after(*text, found);
    return found;
}

static bool take_exponent(struct slice *text, int *exponent)
{
    if (!take(text, "e") && !take(text, "E"))
        return true;
    int sign = take(text, "+") || !take(text, "-") ? 1 : -1;
    struct slice digits = take_digits(text);
    for (size_t i = 0; i < digits.length && i < 3; i++)
        *exponent = *exponent * 10 + sign * (digits.data[i] - '0');
    return digits.length >= 1 && digits.length <= 3;
}

const char *money_parse(struct slice text, uint64_t *amount)
{
    bool is_short = text.length <= MAX_LENGTH;
    bool is_negative = take(&text, "-");
    struct slice whole = take_digits(&text);
    bool has_point = take(&text, ".");
    struct slice fraction = take_digits(&text);
    int exponent = 0;
    /* Some parsers take a leading zero for octal, and the tool must read the same amount. */
    if (!is_short || !take_exponent(&text, &exponent) || text.length || whole.length == 0 ||
        (has_point && fraction.length == 0) || (whole.length > 1 && whole.data[0] == '0'))
        return "is not a plain decimal number, such as 4.99";
    if (is_negative)
        return "is negative";

    *amount = 0;
    int places = (int)whole.length + exponent + DECIMALS;
    int count = (int)(whole.length + fraction.length);
    for (int i = 0; i < count || i < places; i++) {
        size_t at = (size_t)i;
        int digit = i >= count ? 0 : (at < whole.length ? whole.data[at] : fraction.data[at - whole.length]) - '0';
        if (i >= places && digit)
            return "has more than 8 decimals";
        *amount = i < places ? *amount * 10 + (uint64_t)digit : *amount;
        if (*amount > MAX_MONEY)
            return "is more than ten billion";
    }
    return NULL;
}

struct money_text money_show(uint64_t amount)
{
    struct money_text shown;
    int length =
        snprintf(shown.text, sizeof shown.text, "%" PRIu64 ".%08" PRIu64, amount / MONEY_UNIT, amount % MONEY_UNIT);
    for (int spare = DECIMALS - 2; spare && shown.text[length - 1] == '0'; spare--)
        shown.text[--length] = '\0';
    return shown;
}

void money_write(struct buffer *out, const char *key, uint64_t amount)
{
    json_next(out, key);
    json_write_string_or_null(out, slice_of(amount == NO_CAP ? "" : money_show(amount).text));
}
