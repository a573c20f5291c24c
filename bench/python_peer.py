"""Prints the milliseconds that a peer takes for a fresh sandbox and `1+1`, one run a line.

Usage: python_peer.py (eryx | monty)[:call | :ten] COUNT PAUSE_MS

`call` times one call in a session that is kept, and `ten` a new session with ten calls.
"""

import importlib
import sys
import time
from collections.abc import Callable

TEN = ["x = 0", *["x += 1"] * 8, "x"]


def eryx() -> Callable[[], bool]:
    # The factory is its quickest way to a new sandbox.
    factory = importlib.import_module("eryx").SandboxFactory()
    return lambda: factory.create_sandbox().execute("print(1+1)").stdout.strip() in ("2", b"2")


def monty() -> Callable[[], bool]:
    pool = importlib.import_module("pydantic_monty").Monty().__enter__()

    def run() -> bool:
        with pool.checkout() as session:
            return bool(session.feed_run("1+1") == 2)

    return run


def eryx_live(is_new: bool) -> Callable[[], bool]:
    factory = importlib.import_module("eryx").SandboxFactory()
    kept = factory.create_session()
    kept.execute("x = 0")

    def ten() -> bool:
        session = factory.create_session()
        return [session.execute(line).stdout for line in [*TEN[:-1], "print(x)"]][-1].strip() in ("8", b"8")

    return ten if is_new else lambda: kept.execute("x += 1; print(x > 0)").stdout.strip() in ("True", b"True")


def monty_live(is_new: bool) -> Callable[[], bool]:
    pool = importlib.import_module("pydantic_monty").Monty().__enter__()
    if is_new:

        def ten() -> bool:
            with pool.checkout() as session:
                return bool([session.feed_run(line) for line in TEN][-1] == 8)

        return ten
    kept = pool.checkout().__enter__()
    kept.feed_run("x = 0")
    return lambda: bool(kept.feed_run("x += 1; x > 0"))


def main(peer: str, count: int, pause: int) -> None:
    name, _, way = peer.partition(":")
    live = {"eryx": eryx_live, "monty": monty_live}[name]
    run = live(way == "ten") if way else {"eryx": eryx, "monty": monty}[name]()
    for _ in range(50):
        run()
    for _ in range(count):
        if pause:
            time.sleep(pause / 1000)
        start = time.perf_counter()
        if not run():
            sys.exit("1+1 went wrong")
        print((time.perf_counter() - start) * 1000)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
