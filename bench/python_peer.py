"""Prints the milliseconds that a peer takes for a fresh sandbox and `1+1`, one run a line.

Usage: python_peer.py (eryx | monty) COUNT PAUSE_MS
"""

import importlib
import sys
import time
from collections.abc import Callable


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


def main(peer: str, count: int, pause: int) -> None:
    run = {"eryx": eryx, "monty": monty}[peer]()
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
