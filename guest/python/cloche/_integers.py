"""Long integers to and from their digits. int() and str() take quadratic time, and may refuse. The decimal module
multiplies in nearly linear time, so a long number is halved there until its parts are short."""

import decimal
import functools
from collections.abc import Callable
from decimal import Decimal

# The limit on digits is the program's to set, and is never under 640.
_PLAIN_DIGITS = 600
_PLAIN_BITS = 1900
# Up to here, Python's own multiplication is the quicker.
_MEDIUM_BITS = 400_000


def _context(digits: int = decimal.MAX_PREC) -> decimal.Context:
    return decimal.Context(digits, decimal.ROUND_DOWN, decimal.MIN_EMIN, decimal.MAX_EMAX, clamp=0, traps=[])


_EXACT = _context()


def _powers_of_two() -> Callable[[int], Decimal]:
    @functools.cache
    def power(bits: int) -> Decimal:
        if bits <= _PLAIN_BITS:
            return Decimal(1 << bits)
        root = power(bits // 2)
        return _EXACT.multiply(_EXACT.multiply(root, root), 1 + bits % 2)

    return power


def write(number: int) -> str:
    power = _powers_of_two()

    def convert(part: int, bits: int) -> Decimal:
        if bits <= _PLAIN_BITS:
            return Decimal(part)
        half = bits // 2
        high = part >> half
        return _EXACT.fma(convert(high, bits - half), power(half), convert(part - (high << half), half))

    return str(convert(number, number.bit_length()))


def read(digits: str) -> int:
    if len(digits) <= _PLAIN_DIGITS:
        return int(digits)
    if digits[0] == "-":
        return -read(digits[1:])
    power = _powers_of_two()
    power_of_five: Callable[[int], int] = functools.cache(lambda count: 5**count)

    def join(text: str) -> int:
        if len(text) <= _PLAIN_DIGITS:
            return int(text)
        half = len(text) // 2
        return (join(text[:-half]) * power_of_five(half) << half) + join(text[-half:])

    @functools.cache
    def reciprocal(bits: int) -> tuple[decimal.Context, Decimal]:
        rough = _context(bits * 302 // 1000 + 10)
        return rough, rough.divide(1, power(bits))

    def split(part: Decimal, bits: int) -> int:
        if bits <= _MEDIUM_BITS:
            return join(f"{part:f}")
        half = bits // 2
        rough, inverse = reciprocal(half)
        # The guess is never too high, and the division that corrects it is exact.
        guess = rough.to_integral_value(rough.multiply(rough.plus(part), inverse))
        more, low = _EXACT.divmod(_EXACT.subtract(part, _EXACT.multiply(guess, power(half))), power(half))
        return split(_EXACT.add(guess, more), bits - half) << half | split(low, half)

    return split(Decimal(digits), len(digits) * 3322 // 1000 + 1)
