"""Runs the fuzz targets one after another, each for so much CPU time, and prints a row for each."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SEEDS = ROOT / "tests/fuzz/corpus"
BUILD = ROOT / "build/fuzz"
ROW = "{:<10} {:>12} {:>7} {:>7} {:>12}  {}"

# The timeout is by the wall clock, so it leaves room for a loaded machine.
OPTIONS = ["-max_len=4096", "-timeout=120", "-report_slow_units=120", "-reload=0", "-print_final_stats=1"]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def last_number(pattern: str, log: str) -> str:
    found = re.findall(pattern + r"(\d+)", log)
    return f"{int(found[-1]):,}" if found else "-"


def fuzz(target: str, seconds: float) -> bool:
    folder = BUILD / "work" / target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    command = [str(BUILD / f"test-bin/fuzz_{target}"), *OPTIONS, "corpus", str(SEEDS / target)]
    environment = {"TMPDIR": "/dev/shm", "UBSAN_OPTIONS": "print_stacktrace=1", **os.environ}
    used = 0.0
    with (
        (folder / "log").open("w") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as process,
    ):
        while process.poll() is None:
            if (used := cpu_seconds(process.pid)) >= seconds:
                process.send_signal(signal.SIGUSR1)
            time.sleep(0.5)
    log = (folder / "log").read_text(errors="replace")
    passed = process.returncode == 0 and used >= seconds
    runs, edges, inputs = (last_number(label, log) for label in ("executed_units: +", " cov: ", " corp: "))
    verdict = "ok" if passed else f"FAILED: see {folder / 'log'}"
    print(ROW.format(target, runs, edges, inputs, f"{used:.0f}", verdict), flush=True)
    return passed


def main() -> int:
    known = sorted(path.name for path in SEEDS.iterdir())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("targets", nargs="*", default=known)
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(known):
        parser.error(f"there is no target {min(unknown)}; there are {', '.join(known)}")
    print(ROW.format("target", "executions", "edges", "corpus", "CPU seconds", ""), flush=True)
    results = [fuzz(target, arguments.seconds) for target in arguments.targets]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
