"""Compares what JavaScript prints on Cloche with what it prints on Node.

Usage: python3 -m tools.compare_node grid [--engine NAME] [--count N]
       python3 -m tools.compare_node programs [--engine NAME]
       python3 -m tools.compare_node record

`grid` samples locales, options and values (tests/node/grid.cjs), and asks the `node` on the PATH. `programs` runs
tests/node/programs.txt, whose answers `record` takes from that `node` and keeps in tests/node/printed.json.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "tests/node"
CLOCHE = str(Path(os.environ.get("CLOCHE", ROOT / "build/bin/cloche")).resolve())
PARTS = ["numbers", "digits", "dates", "zones", "collation", "phrases", "parsing", "json"]
STDIN = "one\ntwo\n"


@dataclass
class Program:
    name: str
    variables: list[str]
    code: str


@dataclass
class Outcome:
    name: str
    verdict: str  # same, gap, error or different
    wanted: str
    got: str


def programs() -> list[Program]:
    """Each follows a line of "===", its name, and any variables."""
    found = []
    for text in ("\n" + (FOLDER / "programs.txt").read_text()).split("\n=== ")[1:]:
        heading, _, code = text.partition("\n")
        variables = [word for word in heading.split() if "=" in word]
        found.append(Program(" ".join(word for word in heading.split() if "=" not in word), variables, code.strip()))
    return found


def on_node(code: str, variables: Iterable[str] = (), args: Iterable[str] = ()) -> str:
    environment = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TZ": "UTC"} | dict(v.split("=") for v in variables)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.js").write_text(code)
        Path(folder, "stdin").write_text(STDIN)
        with Path(folder, "stdin").open() as stdin:
            command = ["node", "main.js", *args]
            return subprocess.check_output(command, cwd=folder, stdin=stdin, env=environment, text=True)


def on_cloche(engine: str, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    common = {"language": "js", "engine": engine, "stdin": STDIN, "timeout": "600s", "max_output": "64MB"}
    lines = "".join(json.dumps(common | request) + "\n" for request in requests)
    done = subprocess.check_output([CLOCHE, "batch", "-", "--jobs", "1"], input=lines.encode())
    return [json.loads(line) for line in done.splitlines()]


def compare_programs(engine: str) -> list[Outcome]:
    printed = json.loads((FOLDER / "printed.json").read_text())
    chosen = programs()
    envelopes = on_cloche(engine, [{"code": one.code, "env_variables": one.variables} for one in chosen])
    outcomes = []
    for program, envelope in zip(chosen, envelopes, strict=True):
        wanted, got = printed[program.name], envelope["stdout"]
        verdict = "same" if got == wanted else "different"
        if not envelope["success"]:
            got = envelope["error"]["message"]
            verdict = "gap" if "the wasm engine" in json.dumps(envelope["error"]) else "error"
        outcomes.append(Outcome(program.name, verdict, wanted, got))
    return outcomes


def compare_grid(engine: str, part: str, count: int) -> list[Outcome]:
    code, args = (FOLDER / "grid.cjs").read_text(), [part, str(count)]
    [envelope] = on_cloche(engine, [{"code": code, "args": args}])
    lines = envelope["stdout"].splitlines()
    if len(lines) != count:
        raise RuntimeError(f"the grid stopped after {len(lines)} of {count} cases: {envelope['error']}")
    outcomes = []
    for ours, theirs in zip(lines, on_node(code, args=args).splitlines(), strict=True):
        (name, wanted), got = theirs.split("\t"), ours.partition("\t")[2]
        outcomes.append(
            Outcome(name, "same" if ours == theirs else "gap" if got == "GAP" else "different", wanted, got)
        )
    return outcomes


def report(title: str, outcomes: list[Outcome], most_shown: int) -> bool:
    wrong = [outcome for outcome in outcomes if outcome.verdict in {"different", "error"}]
    for outcome in wrong[:most_shown]:
        pairs = enumerate(zip(outcome.wanted, outcome.got, strict=False))
        start = max(next((at for at, (theirs, ours) in pairs if theirs != ours), 0) - 40, 0)
        print(f"{outcome.verdict}: {outcome.name}\n  Node:   {outcome.wanted[start:]!r:.200}")
        print(f"  Cloche: {outcome.got[start:]!r:.200}")
    counts = Counter(outcome.verdict for outcome in outcomes)
    print(f"{title}: " + ", ".join(f"{counts[name]} {name}" for name in ("same", "gap", "error", "different")))
    return not wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["grid", "programs", "record"])
    parser.add_argument("--engine", default="wasm")
    parser.add_argument("--count", type=int, default=10000, help="cases in each part of the grid")
    parser.add_argument("--show", type=int, default=10, help="how many differences to show")
    options = parser.parse_args()
    if options.what == "record":
        printed = {program.name: on_node(program.code, program.variables) for program in programs()}
        (FOLDER / "printed.json").write_text(json.dumps(printed, indent=2, ensure_ascii=False) + "\n")
        return 0
    if options.what == "programs":
        return not report("programs", compare_programs(options.engine), options.show)
    verdicts = [report(part, compare_grid(options.engine, part, options.count), options.show) for part in PARTS]
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
