"""Only tests that pass on the plain interpreter count. Results are kept in build/regression/ENGINE/MODULE.json."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from tools import cpython_native
from tools.cache import ROOT, run
from tools.fetch import fetch
from tools.regression.driver import MARK

HERE = Path(__file__).parent
WORK = ROOT / "build/regression"
SUITE = WORK / "suite"
CLOCHE = Path(os.environ.get("CLOCHE", ROOT / "build/bin/cloche")).resolve()
# Some tests set the clock or look up the host's name, if they can.
UNPRIVILEGED = ["unshare", "--user", "--net", "--map-user=1000", "--map-group=1000"]
SECONDS = 900
MOST_RESTARTS = 5
ENGINES = ("wasm", "process")
OUTCOMES = ("passed", "gap", "skipped", "failed")

Results = dict[str, tuple[str, str]]


def list_modules() -> list[str]:
    return [word for line in (HERE / "modules.txt").read_text().splitlines() for word in line.partition("#")[0].split()]


def stage(python: Path, modules: list[str]) -> None:
    """Copy the tests, and compile those that will run, so that each run does not."""
    if not SUITE.exists():
        shutil.copytree(fetch("cpython") / "Lib/test", SUITE / "test")
    own = [path for name in modules for path in (SUITE / "test").glob(f"test_{name}*") if path.stem == f"test_{name}"]
    mode = ["--invalidation-mode", "unchecked-hash"]
    run([python, "-W", "ignore", "-m", "compileall", "-q", *mode, SUITE / "test/support", *own])


def command_for(engine: str, python: Path, module: str, skipped: int) -> list[str | Path]:
    if engine == "plain":
        return [*UNPRIVILEGED, python, HERE / "driver.py", SUITE, module, str(skipped)]
    interpreter: list[str | Path] = ["--python", python] if engine == "process" else []
    limits = ["--timeout", f"{SECONDS}s", "--cpu", "300s", "--ram", "2GB", "--max-output", "16MB"]
    place: list[str | Path] = ["--engine", engine, *interpreter, "--mount", f"{SUITE}::suite"]
    return [CLOCHE, "run", HERE / "driver.py", *place, *limits, "--", "suite", module, str(skipped)]


def run_module(engine: str, python: Path, module: str) -> Results:
    """A test that ends the interpreter has failed, and the rest are run without it."""
    results: Results = {}
    started = 0
    for _ in range(MOST_RESTARTS):
        with tempfile.TemporaryDirectory() as folder:
            variables = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": folder, "CLOCHE_LOG": "off"}
            command = command_for(engine, python, module, started)
            done = subprocess.run(
                command, cwd=folder, env=variables, input=b"", capture_output=True, timeout=2 * SECONDS, check=False
            )
        ending = done.stderr.decode(errors="replace")[-600:]
        lines = [json.loads(line[1:]) for line in done.stdout.split(b"\n") if line.startswith(MARK.encode())]
        for name, outcome, detail in lines:
            if outcome == "finished":
                return results
            started += outcome == "started"
            results[name] = ("failed", ending) if outcome == "started" else (outcome, detail)
        if not lines:
            return results | {"": ("failed", ending)}
    return results


def results_of(engine: str, python: Path, module: str, is_reused: bool) -> Results:
    path = WORK / engine / f"{module}.json"
    if not (is_reused and path.exists()):
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(run_module(engine, python, module), indent=1))
    results: Results = json.loads(path.read_text())
    return results


def compare(plain: Results, sandboxed: Results) -> Results:
    """What became of each test that passes on the plain interpreter."""
    missing = ("failed", "it did not run")
    return {name: sandboxed.get(name, missing) for name, (outcome, _) in plain.items() if outcome == "passed"}


def describe(counts: Counter[str]) -> str:
    return f"{counts.total()} tests: " + ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools.regression", description=__doc__)
    parser.add_argument("modules", nargs="*", default=list_modules())
    parser.add_argument("--engine", choices=ENGINES, help="only this one")
    parser.add_argument("--reuse", action="store_true", help="run only the modules that have no results yet")
    parser.add_argument("--verbose", action="store_true", help="name each test that failed or was skipped")
    options = parser.parse_args()
    python = cpython_native.build() / "bin/python3"
    stage(python, options.modules)
    totals: dict[str, Counter[str]] = {engine: Counter() for engine in ENGINES if options.engine in (None, engine)}
    for module in options.modules:
        plain = results_of("plain", python, module, is_reused=True)
        if not compare(plain, plain):
            raise SystemExit(f"no test of {module} passes on the plain interpreter: see {WORK}/plain/{module}.json")
        for engine, total in totals.items():
            results = compare(plain, results_of(engine, python, module, options.reuse))
            counts = Counter(outcome for outcome, _ in results.values())
            total.update(counts)
            print(f"{module:16} {engine:8} {describe(counts)}", flush=True)
            for name, (outcome, detail) in results.items() if options.verbose else ():
                if outcome in ("failed", "skipped"):
                    print(f"    {outcome} {name}: {detail.strip().rpartition(chr(10))[2][:160]}")
    for engine, total in totals.items():
        print(f"{'all':16} {engine:8} {describe(total)} ({total['passed'] / max(total.total(), 1):.1%} passed)")


if __name__ == "__main__":
    main()
