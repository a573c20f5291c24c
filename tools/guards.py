"""Takes each guard in tests/guards.toml away, and requires that its test fails: python -m tools.guards [WORD...]

It works on a copy of the tree, so the checkout's own sources and programs never lack a guard. The interpreters'
snapshots are copied from the checkout's build, and are not made again.
"""

import contextlib
import dataclasses
import filecmp
import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from tools.cache import ROOT, run

COPY = ROOT / "build/guards"
SOURCES = ["bench", "cmake", "examples", "guest", "include", "packaging", "sdk", "src", "tests", "tools", "web"]
SETTINGS = ["CMakeLists.txt", "package.json", "package-lock.json", "pyproject.toml", "build/dependencies.cmake"]
LINKED = ["node_modules", "build/venv", "build/test-cache"]
PROGRAMS = ["cloche-cli", "cloche-worker", "cloche-compiler", "cloche-sql", "cloche-rustc", "cloche-monitor"]
PROGRAMS += ["cloche-nursery", "cloche-template", "cloche-gateway", "python-runner", "faults", "intruder"]
PROGRAMS += ["cloche-scanner", "cloche-passkey", "cloche-egress", "cloche-preload", "cloche", "sdk-python"]
PROGRAMS += ["cloche-deno-template"] * (ROOT / "build/libexec/cloche/deno").exists()
PATIENCE = 300


@dataclasses.dataclass(frozen=True)
class Guard:
    name: str
    file: str
    text: str
    without: str
    test: str  # "FILE::NAME", beneath tests/
    case: str = ""  # for pytest's -k

    @property
    def test_file(self) -> Path:
        return Path("tests", self.test.partition("::")[0])

    @property
    def test_name(self) -> str:
        return self.test.partition("::")[2]

    @property
    def is_in_c(self) -> bool:
        return self.test_file.suffix == ".c"


def read_guards() -> list[Guard]:
    table = tomllib.loads((ROOT / "tests/guards.toml").read_text())
    return [Guard(name, **fields) for name, fields in table.items()]


def files_in(root: Path) -> set[Path]:
    found = {Path(name) for name in SETTINGS}
    for top in SOURCES:
        for folder, folders, names in os.walk(root / top):
            folders[:] = set(folders) - {"node_modules", "__pycache__"}
            found |= {Path(folder, name).relative_to(root) for name in names}
    return found


def update_copy() -> None:
    """Only what differs is written, so only that is built again. It also undoes what an interrupted run left."""
    wanted = files_in(ROOT)
    for name in files_in(COPY) - wanted:
        (COPY / name).unlink()
    for name in wanted:
        if not (COPY / name).exists() or not filecmp.cmp(ROOT / name, COPY / name, shallow=False):
            (COPY / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, COPY / name)
    for link in LINKED:
        if not (COPY / link).is_symlink():
            (COPY / link).symlink_to(ROOT / link)
    programs = shutil.ignore_patterns("cloche-*", "libcloche-*", "__pycache__")
    shutil.copytree(ROOT / "build/libexec", COPY / "build/libexec", ignore=programs, dirs_exist_ok=True)
    options = ["-DCMAKE_BUILD_TYPE=RelWithDebInfo"]
    run(["cmake", "-S", ".", "-B", "build", "-G", "Ninja", *options], cwd=COPY)


def build(guard: Guard) -> None:
    run(["ninja", "-C", "build", *PROGRAMS, *[guard.test_file.stem] * guard.is_in_c], cwd=COPY)


@contextlib.contextmanager
def taken_away(guard: Guard) -> Iterator[None]:
    path = COPY / guard.file
    whole = path.read_text()
    if whole.count(guard.text) != 1:
        sys.exit(f"{guard.file} does not have the text of '{guard.name}' exactly once\nhint: mend tests/guards.toml")
    path.write_text(whole.replace(guard.text, guard.without))
    try:
        yield
    finally:
        path.write_text(whole)


def try_in_copy(command: list[str], **variables: str) -> subprocess.CompletedProcess[str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("CLOCHE")}
    variables = inherited | {"CLOCHE_HOME": str(COPY / "build/test-home")} | variables
    try:
        return subprocess.run(command, cwd=COPY, env=variables, capture_output=True, text=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        sys.exit(f"{' '.join(command)} did not end in {PATIENCE} s\nhint: make it fail without its guard")


def failure_of(guard: Guard) -> str | None:
    """Runs the guard's test and no other. Gives the line that says why it failed, or None if it passed."""
    if guard.is_in_c:
        command = [f"build/test-bin/{guard.test_file.stem}"]
        passed, failed, reason = "[  PASSED  ] 1 test", f"[  FAILED  ] {guard.test_name}", "[   LINE   ] --- "
    else:
        command = [
            "build/venv/bin/python",
            "-m",
            "pytest",
            "-qx",
            "--tb=short",
            f"tests/{guard.test}",
            "-k",
            guard.case,
        ]
        passed, failed, reason = " passed", "1 failed", "E   "
    done = try_in_copy(command, CLOCHE_TEST=guard.test_name, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    said = done.stdout + done.stderr
    if (failed if done.returncode else passed) not in said:
        sys.exit(f"{said}\n{guard.test} neither passed nor failed")
    lines = said.rpartition("= FAILURES =")[2].splitlines()
    reasons = (line.removeprefix(reason).strip() for line in lines if line.startswith(reason))
    return next(reasons, "it failed") if done.returncode else None


def check_it_runs(guard: Guard) -> None:
    """Any test would fail on a build that can run nothing."""
    for engine, language, code in ("wasm", "js", "1"), ("process", "sh", "true"):
        done = try_in_copy(["build/bin/cloche", "run", "--engine", engine, "--lang", language, "--json", "-c", code])
        if done.returncode:
            sys.exit(f"{done.stdout}\nwithout '{guard.name}' nothing runs on {engine}, so its test proves nothing")


def is_caught(guard: Guard, passing: set[tuple[str, str]]) -> bool:
    if (guard.test, guard.case) not in passing:
        build(guard)
        if failure := failure_of(guard):
            sys.exit(f"{guard.test} fails with every guard in place: {failure}")
        passing.add((guard.test, guard.case))
    with taken_away(guard):
        build(guard)
        check_it_runs(guard)
        failure = failure_of(guard)
    print(f"caught  {guard.name}: {failure:.100}" if failure else f"MISSED  {guard.name}", flush=True)
    return failure is not None


def main() -> None:
    words = sys.argv[1:]
    guards = [guard for guard in read_guards() if not words or any(word in guard.name for word in words)]
    if not guards:
        sys.exit(f"no guard's name has {' or '.join(words)}\nhint: the names are in tests/guards.toml")
    print(f"-- building a copy in {COPY.relative_to(ROOT)}", flush=True)
    update_copy()
    passing: set[tuple[str, str]] = set()
    try:
        caught = sum(is_caught(guard, passing) for guard in guards)
    finally:
        # No program that lacks a guard is left about.
        run(["ninja", "-C", "build", *PROGRAMS], cwd=COPY)
    print(f"-- the tests caught {caught} of {len(guards)}")
    sys.exit(caught < len(guards))


if __name__ == "__main__":
    main()
