/* wasi-libc's maths functions differ from glibc's in the last digit for up to one argument in six. glibc's trigonometry
 * is almost always correctly rounded, so this is too, by working in pairs of doubles. */
#include "maths.h"

#include <math.h>

#define STEPS_PER_RADIAN 64
#define STEPS 52
/* Between these, no product of the pairs overflows or loses its low part. */
#define TINY 0x1p-400
#define HUGE_SIZE 0x1p400

/* The sum of the two, with `low` much the smaller. */
struct pair {
    double high;
    double low;
};

/* The high parts have 26 bits, so that their products are exact. */
static struct step {
    struct pair sine;
    struct pair cosine;
} steps[STEPS];
static struct pair arctangents[STEPS_PER_RADIAN + 1];

int __rem_pio2(double angle, double remainder[2]);
double __real_sin(double), __real_cos(double), __real_tan(double), __real_asin(double), __real_acos(double);
double __real_atan(double), __real_atan2(double, double), __real_hypot(double, double);
double __real_log10(double), __real_tanh(double), __real_cosh(double), __real_fma(double, double, double);

static inline double leading_bits(double value)
{
    double scaled = value * (0x1p27 + 1);
    return scaled - (scaled - value);
}

static inline struct pair add(double larger, double smaller)
{
    double sum = larger + smaller;
    return (struct pair){sum, smaller - (sum - larger)};
}

static inline struct pair multiply(double one, double other)
{
    double product = one * other;
    double a = leading_bits(one);
    double b = leading_bits(other);
    return (struct pair){product, a * b - product + a * (other - b) + (one - a) * b + (one - a) * (other - b)};
}

static struct pair split(long double value)
{
    double high = leading_bits((double)value);
    return (struct pair){high, (double)(value - high)};
}

void maths_prepare(void)
{
    for (int i = 0; i < STEPS; i++) {
        long double angle = (long double)i / STEPS_PER_RADIAN;
        steps[i] = (struct step){split(sinl(angle)), split(cosl(angle))};
    }
    for (int i = 0; i <= STEPS_PER_RADIAN; i++) {
        long double angle = atanl((long double)i / STEPS_PER_RADIAN);
        arctangents[i] = (struct pair){(double)angle, (double)(angle - (double)angle)};
    }
}

/* The sine of `quarters` right angles and `angle`, which is within half of one. */
static inline struct pair turned_sine(int quarters, struct pair angle)
{
    double sign = quarters & 2 ? -1 : 1;
    if (angle.high < 0) {
        angle = (struct pair){-angle.high, -angle.low};
        sign = quarters & 1 ? sign : -sign;
    }
    double nearest = rint(angle.high * STEPS_PER_RADIAN);
    const struct step *step = &steps[(int)nearest];
    struct pair value = quarters & 1 ? step->cosine : step->sine;
    struct pair slope = quarters & 1 ? (struct pair){-step->sine.high, -step->sine.low} : step->cosine;

    /* value * cos(rest) + slope * sin(rest), by their series. */
    double rest = angle.high - nearest / STEPS_PER_RADIAN;
    double leading = leading_bits(rest);
    double square = rest * rest;
    double sine_tail = rest * square * (-1. / 6 + square * (1. / 120 - square * (1. / 5040))) + angle.low;
    double cosine_tail = square * (-.5 + square * (1. / 24 - square * (1. / 720))) - rest * angle.low;
    struct pair sum = add(value.high, slope.high * leading);
    sum.low += value.low + slope.high * (rest - leading) + slope.low * rest;
    sum = add(sum.high, sum.low + (slope.high + slope.low) * sine_tail + (value.high + value.low) * cosine_tail);
    return (struct pair){sign * sum.high, sign * sum.low};
}

static inline int reduce(double angle, struct pair *rest)
{
    double parts[2] = {angle, 0};
    int quarters = fabs(angle) <= M_PI_4 ? 0 : __rem_pio2(angle, parts);
    *rest = (struct pair){parts[0], parts[1]};
    return quarters;
}

static struct step sine_and_cosine(double angle)
{
    struct pair rest;
    int quarters = reduce(angle, &rest);
    return (struct step){turned_sine(quarters, rest), turned_sine(quarters + 1, rest)};
}

/* False for a NaN. */
static inline int is_ordinary(double value)
{
    return fabs(value) > TINY && fabs(value) < HUGE_SIZE;
}

double __wrap_sin(double angle)
{
    if (!is_ordinary(angle))
        return __real_sin(angle);
    struct pair rest;
    int quarters = reduce(angle, &rest);
    return turned_sine(quarters, rest).high;
}

double __wrap_cos(double angle)
{
    if (!is_ordinary(angle))
        return __real_cos(angle);
    struct pair rest;
    int quarters = reduce(angle, &rest);
    return turned_sine(quarters + 1, rest).high;
}

double __wrap_tan(double angle)
{
    if (!is_ordinary(angle))
        return __real_tan(angle);
    struct step at = sine_and_cosine(angle);
    double ratio = at.sine.high / at.cosine.high;
    struct pair back = multiply(ratio, at.cosine.high);
    return ratio + (at.sine.high - back.high - back.low + at.sine.low - ratio * at.cosine.low) / at.cosine.high;
}

/* This and the cosine's inverse take one step of Newton's method from wasi-libc's answer. */
static double arcsine(struct pair sine)
{
    double angle = __real_asin(sine.high);
    struct step at = sine_and_cosine(angle);
    return angle + (sine.high - at.sine.high + (sine.low - at.sine.low)) / at.cosine.high;
}

double __wrap_asin(double sine)
{
    return is_ordinary(sine) && fabs(sine) < 1 ? arcsine((struct pair){sine, 0}) : __real_asin(sine);
}

double __wrap_acos(double cosine)
{
    if (!is_ordinary(cosine) || fabs(cosine) >= 1)
        return __real_acos(cosine);
    /* The cosine of a small angle says too little of it. The sine of its half says more. */
    if (cosine > .5) {
        double square = (1 - cosine) / 2;
        double sine = sqrt(square);
        struct pair back = multiply(sine, sine);
        return 2 * arcsine((struct pair){sine, (square - back.high - back.low) / (2 * sine)});
    }
    double angle = __real_acos(cosine);
    struct step at = sine_and_cosine(angle);
    return angle + (at.cosine.high - cosine + at.cosine.low) / at.sine.high;
}

/* The angle whose tangent is rise / run, for 0 < rise <= run: the nearest in the table, and the series of what is left.
 */
static inline struct pair shallow_angle(double rise, double run)
{
    double nearest = rint(rise / run * STEPS_PER_RADIAN);
    double slope = nearest / STEPS_PER_RADIAN;
    double rise_high = leading_bits(rise);
    double run_high = leading_bits(run);
    struct pair above = add(rise - slope * run_high, -slope * (run - run_high));
    struct pair along = add(run, slope * rise_high);
    along.low += slope * (rise - rise_high);
    along = add(along.high, along.low);

    double rest = above.high / along.high;
    struct pair back = multiply(rest, along.high);
    double square = rest * rest;
    double tail = rest * square * (-1. / 3 + square * (1. / 5 - square * (1. / 7 - square * (1. / 9))));
    tail += (above.high - back.high - back.low + above.low - rest * along.low) / along.high;
    struct pair angle = add(arctangents[(int)nearest].high, rest);
    return (struct pair){angle.high, angle.low + arctangents[(int)nearest].low + tail};
}

double __wrap_atan2(double y, double x)
{
    const struct pair right_angle = {M_PI_2, 0x1.1a62633145c07p-54};
    if (!is_ordinary(y) || !is_ordinary(x))
        return __real_atan2(y, x);
    int is_steep = fabs(y) > fabs(x);
    struct pair angle = is_steep ? shallow_angle(fabs(x), fabs(y)) : shallow_angle(fabs(y), fabs(x));
    double quarters = is_steep ? 1 : x < 0 ? 2 : 0;
    double sign = is_steep == (x < 0) ? 1 : -1;
    struct pair sum = add(quarters * right_angle.high, sign * angle.high);
    return copysign(sum.high + (sum.low + quarters * right_angle.low + sign * angle.low), y);
}

double __wrap_atan(double slope)
{
    return is_ordinary(slope) ? __wrap_atan2(slope, 1) : __real_atan(slope);
}

double __wrap_hypot(double x, double y)
{
    if (!is_ordinary(x) || !is_ordinary(y))
        return __real_hypot(x, y);
    struct pair one = multiply(x, x);
    struct pair other = multiply(y, y);
    struct pair sum = one.high > other.high ? add(one.high, other.high) : add(other.high, one.high);
    double length = sqrt(sum.high);
    struct pair back = multiply(length, length);
    return length + (sum.high - back.high + (sum.low - back.low + one.low + other.low)) / (2 * length);
}

/* wasi-libc's loses the sign of a product that is too small to represent. */
double __wrap_fma(double one, double other, double addend)
{
    return addend == 0 && one != 0 && other != 0 ? one * other : __real_fma(one, other, addend);
}

/* These three are not correctly rounded in glibc. They come of the same identities here as there. */

double __wrap_log10(double value)
{
    const struct pair log10_of_2 = {0x1.34413509f6p-2, 0x1.9fef311f12b36p-42};
    if (!(value > 0) || isinf(value))
        return __real_log10(value);
    int exponent = 0;
    double fraction = frexp(value, &exponent);
    if (exponent > 0) {
        fraction *= 2;
        exponent--;
    }
    return exponent * log10_of_2.low + M_LOG10E * log(fraction) + exponent * log10_of_2.high;
}

double __wrap_tanh(double value)
{
    double size = fabs(value);
    if (!(size > 0x1p-55 && size < 22))
        return __real_tanh(value);
    double growth = expm1(size >= 1 ? 2 * size : -2 * size);
    return copysign(size >= 1 ? 1 - 2 / (growth + 2) : -growth / (growth + 2), value);
}

double __wrap_cosh(double value)
{
    double size = fabs(value);
    if (!(size > M_LN2 / 2 && size < 22))
        return __real_cosh(value);
    double growth = exp(size);
    return growth / 2 + .5 / growth;
}
