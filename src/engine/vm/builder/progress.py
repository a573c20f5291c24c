"""What the builder tells: its steps on stderr, and a failure for the supervisor."""

import sys


class Failure(Exception):
    """What went wrong, and how to mend it."""


def say(text: str) -> None:
    print(f"-- {text}", file=sys.stderr, flush=True)
