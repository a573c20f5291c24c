"""Runs one module of CPython's tests, in a sandbox or not, and writes a line of JSON as each test starts and ends.

Usage: driver.py FOLDER MODULE SKIPPED. FOLDER holds the package `test`, and the first SKIPPED tests are passed over.
"""

import json
import os
import sys
import unittest
from collections.abc import Iterator
from typing import Any

MARK = "\x1e"


class Gaps(set[tuple[bool, bool]]):
    """Stands in for the runner's record of what it has reported, so that each test's gaps are seen and none is sent."""

    def __contains__(self, kind: Any) -> bool:
        self.add(kind)
        return True


gaps = Gaps()


def say(name: str, outcome: str, detail: str = "") -> None:
    os.write(1, f"\n{MARK}{json.dumps([name, outcome, detail[-600:]])}\n".encode())


class Result(unittest.TestResult):
    def startTest(self, test: unittest.TestCase) -> None:
        for found in (gaps, self.errors, self.failures, self.skipped, self.unexpectedSuccesses):
            found.clear()
        say(test.id(), "started")

    def stopTest(self, test: unittest.TestCase) -> None:
        faults = "".join(text for _, text in self.errors + self.failures)
        skip = "".join(reason or "skipped" for case, reason in self.skipped if case is test)
        if any(not is_optional or faults or skip for is_optional, _ in gaps):
            say(test.id(), "gap", faults or skip)
        else:
            say(test.id(), "failed" if faults else "skipped" if skip else "passed", faults or skip)


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def main(folder: str, module: str, skipped: str) -> None:
    if "cloche._gaps" in sys.modules:
        sys.modules["cloche._gaps"].reported = gaps  # type: ignore[attr-defined]
    sys.path.insert(0, os.path.abspath(folder))
    sys.dont_write_bytecode = True
    # test_bytes imports it for a few tests, which then fail everywhere and do not count.
    sys.modules["_testlimitedcapi"] = type(sys)("_testlimitedcapi")
    # No test may use the network, or much time or memory.
    __import__("test.support").support.use_resources = []
    tests = list(flatten(unittest.defaultTestLoader.loadTestsFromName(f"test.test_{module}")))
    unittest.TestSuite(tests[int(skipped) :]).run(Result())
    say("", "finished")


if __name__ == "__main__":
    main(*sys.argv[1:])
