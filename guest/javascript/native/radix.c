/* A number in a radix other than ten. The language leaves its last digits open, and these are V8's: those of the
 * fraction end once they tell it from its neighbours, and those of the whole part are zeros beyond 53 bits. */
#include <math.h>

#include "native.h"

/* Enough for either part of any double, in binary. */
#define MOST_DIGITS 1100

static const char digit_names[] = "0123456789abcdefghijklmnopqrstuvwxyz";

/* Returns how many digits it has. Rounding may carry into `whole`. */
static int divide_fraction(double value, int radix, uint8_t *digits, double *whole)
{
    double rest = value - *whole;
    double precision = fmax((nextafter(value, INFINITY) - value) / 2, nextafter(0, 1));
    int count = 0;
    while (rest >= precision) {
        rest *= radix;
        precision *= radix;
        digits[count] = (uint8_t)rest;
        rest -= digits[count++];
        bool is_nearer_next = rest > 0.5 || (rest == 0.5 && digits[count - 1] % 2);
        if (!is_nearer_next || rest + precision <= 1)
            continue;
        while (count && ++digits[count - 1] == radix)
            count--;
        *whole += count == 0;
        break;
    }
    return count;
}

JSValue radix_text(JSContext *context, double value, int radix)
{
    uint8_t fraction[MOST_DIGITS];
    char text[(2 * MOST_DIGITS) + 2];
    char *start = text + MOST_DIGITS;
    char *end = start;
    double whole = floor(fabs(value));
    int count = divide_fraction(fabs(value), radix, fraction, &whole);
    if (count)
        *end++ = '.';
    for (int i = 0; i < count; i++)
        *end++ = digit_names[fraction[i]];
    while (whole / radix >= 0x1p53) {
        whole /= radix;
        *--start = '0';
    }
    do {
        double digit = fmod(whole, radix);
        *--start = digit_names[(int)digit];
        whole = (whole - digit) / radix;
    } while (whole > 0);
    if (value < 0)
        *--start = '-';
    return JS_NewStringLen(context, start, (size_t)(end - start));
}
