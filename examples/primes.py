"""cloche run examples/primes.py --input 50"""

import cloche


def primes_below(limit: int) -> list[int]:
    return [n for n in range(2, limit) if all(n % d for d in range(2, int(n**0.5) + 1))]


primes = primes_below(cloche.input or 20)
print(f"found {len(primes)} primes")
primes  # noqa: B018 (the last expression is the result)
