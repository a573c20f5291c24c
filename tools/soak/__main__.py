import argparse
import collections
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tools.soak import batch, checks, neighbours, server
from tools.soak.lane import Lane, Tally

# The way in, the share of the runs, and whether the supervisor is killed too.
LANES = {
    "batch": (batch.soak, 0.50, False),
    "batch-killed": (batch.soak, 0.42, True),
    "serve": (server.soak, 0.05, False),
    "serve-killed": (server.soak, 0.03, True),
}


def run_lane(name: str, runs: int, seed: str, deadline: float, policies: Path) -> Tally:
    way, share, is_mortal = LANES[name]
    return way(Lane(name, round(runs * share), seed, is_mortal, deadline), policies)


def listed(counts: collections.Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def report(name: str, tally: Tally) -> None:
    print(f"{name}: {tally.runs:,} runs, {tally.explained:,} failed by a kill; killed {listed(tally.kills)}")
    if tally.samples:
        ends = {what: checks.ends_of(tally.samples, what) for what in checks.SLACK}
        print("  early, late:", "; ".join(f"{early:,}, {late:,} {what}" for what, (early, late) in ends.items()))


def endure(runs: int, seed: str, minutes: float, home: Path, policies: Path) -> list[str]:
    mounts, start = checks.mounts(), time.monotonic()
    with ProcessPoolExecutor(len(LANES), multiprocessing.get_context("fork")) as pool:
        lanes = {name: pool.submit(run_lane, name, runs, seed, start + 60 * minutes, policies) for name in LANES}
        tallies = {name: lane.result() for name, lane in lanes.items()}
    # A supervisor that was killed leaves its empty cgroups for the next to remove.
    subprocess.run([checks.CLOCHE, "run", "--lang", "shell", "-c", "true"], check=True)
    faults = checks.ledger(sum(tally.receipts for tally in tallies.values()), dict(os.environ))
    faults += checks.left_mounts(mounts) + checks.left_files(home)
    for name, tally in tallies.items():
        report(name, tally)
        faults += [f"{name}: {text.splitlines()[0]}" for text in tally.faults + checks.left_cgroups(tally.cgroups)]
    print("kinds:", listed(sum((tally.kinds for tally in tallies.values()), collections.Counter())))
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(f"seed {seed}: {time.monotonic() - start:,.0f} s, and {cpu:,.0f} s of CPU")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.soak")
    parser.add_argument("--only", choices=["runs", "neighbours"], help="one of the two phases")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--seed", default="1", help="decides the cases, and after which runs a kill comes")
    parser.add_argument("--minutes", type=float, default=60, help="after which the runs stop, and it fails")
    flags = parser.parse_args()
    if flags.runs < 1000:
        parser.error("--runs must be 1000 or more, so that every kind of case has its turn")
    with tempfile.TemporaryDirectory(prefix="cloche-soak-") as folder:
        policies, home = Path(folder), Path(folder, "home")
        home.mkdir(0o700)
        os.chdir(home)
        os.environ.update(dict.fromkeys(["HOME", "TMPDIR", "CLOCHE_HOME", "CLOCHE_CACHE"], str(home)), CLOCHE_LOG="on")
        faults = [] if flags.only == "neighbours" else endure(flags.runs, flags.seed, flags.minutes, home, policies)
        faults += [] if flags.only == "runs" else neighbours.soak(policies)
    print(*(f"FAULT {text}" for text in faults), "failed" if faults else "passed", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
