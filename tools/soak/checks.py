"""What fails the soak. Each check gives a line for each fault that it finds."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.soak import processes
from tools.soak.cases import Call, Case, Json
from tools.soak.kills import Kills

CLOCHE = os.path.abspath(os.environ.get("CLOCHE", Path(__file__).parents[2] / "build/bin/cloche"))
STATE = {f"{name}.{end}" for name in ("ledger", "runs") for end in ("db", "db-wal", "db-shm", "lock", "owners")}
STATE |= {"ledger.revoked", "pythons"}
# By how much the least of the last third of the samples may pass the most of the first third.
SLACK = {"KB": 3072, "descriptors": 32, "threads": 4, "processes": 16, "cgroups": 16}

Usage = dict[str, int]


def member(envelope: Json, path: str) -> object:
    found: object = envelope
    for name in path.split("."):
        found = found.get(name, "absent") if isinstance(found, dict) else "absent"
    return found


def differences(call: Call, envelope: Json) -> list[str]:
    return [
        f"{path} is {found!r}, not {wanted!r}"
        for path, wanted in call.wanted.items()
        if (found := member(envelope, path)) != wanted and not (isinstance(wanted, tuple) and found in wanted)
    ]


def is_explained(case: Case, call: Call, envelope: Json, kills: Kills, sent: float, answered: float) -> bool:
    """Even then it must be this call's own failure, of a kind that a kill gives, and leave nothing behind."""
    error_type = member(envelope, "error.error_type")
    # Cloche cannot tell who killed a guest, or the compiler that was reading its source.
    victims = case.helpers - {"worker"} if error_type == "crashed" else case.helpers
    printed = call.wanted.get("stdout")
    return (
        error_type in ("internal", "unavailable", "crashed", *["sandbox_gone"] * bool(case.live))
        and envelope.get("id", call.request["id"]) == call.request["id"]
        and (envelope.get("success", False), envelope.get("result")) == (False, None)
        and (printed is None or "".join(printed).startswith(envelope.get("stdout", "")))
        and member(envelope, "execution.teardown") != "failed"
        and kills.explain(victims, sent, answered)
    )


def cgroups_of(supervisor: int) -> set[Path]:
    """It keeps each open."""
    links = []
    for fd in processes.listing(supervisor, "fd"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            links.append(Path(f"/proc/{supervisor}/fd/{fd}").readlink())
    return {link for link in links if link.name.startswith("cloche-sandboxes-")}


def usage_of(supervisor: int) -> Usage:
    return {
        "KB": processes.status(supervisor, "RssAnon"),
        "descriptors": len(processes.listing(supervisor, "fd")),
        "threads": processes.status(supervisor, "Threads"),
        "processes": len(list(processes.descendants(supervisor))),
        "cgroups": sum(entry.name.isdigit() for folder in cgroups_of(supervisor) for entry in folder.iterdir()),
    }


def ends_of(samples: Sequence[Usage], name: str) -> tuple[int, int]:
    """Kills and runs under way move a sample both ways, but only growth lifts all the late ones."""
    third = max(1, len(samples) // 3)
    return max(sample[name] for sample in samples[:third]), min(sample[name] for sample in samples[-third:])


def growth(samples: Sequence[Usage]) -> list[str]:
    ends = {name: ends_of(samples, name) for name in SLACK}
    return [f"{name} grew from {early} to {late}" for name, (early, late) in ends.items() if late > early + SLACK[name]]


def left_cgroups(cgroups: Iterable[Path]) -> list[str]:
    return [f"a cgroup was left: {path}" for path in cgroups if path.exists()]


def mounts() -> set[str]:
    return {line.split()[4] for line in processes.read(os.getpid(), "mountinfo").splitlines()}


def left_mounts(before: set[str]) -> list[str]:
    return [f"a mount was left: {path}" for path in mounts() - before]


def left_files(folder: Path) -> list[str]:
    """The folder is every supervisor's working folder, and its home, state, cache and temporary folder."""
    return [f"a file was left: {path.name}" for path in folder.iterdir() if path.name not in STATE]


def ledger(answered: int, environment: dict[str, str]) -> list[str]:
    done = subprocess.run([CLOCHE, "verify", "--json"], env=environment, capture_output=True, text=True)
    if done.returncode:
        return [f"the ledger does not verify: {done.stdout}{done.stderr}"]
    receipts = json.loads(done.stdout)["receipts"]
    return [f"the ledger has {receipts} receipts for {answered} answers"] * (receipts < answered)
