"""The cache outside the checkout: folders that are made once, whole or not at all."""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(
    os.environ.get("CLOCHE_BUILD_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cloche-build"
)
JOBS = str(len(os.sched_getaffinity(0)))


def cached(name: str, doing: str, make: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, having `make` fill it unless an earlier call finished."""
    folder = CACHE / name
    done = folder / ".complete"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(f"-- {doing}", flush=True)
            started = time.monotonic()
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
            if (seconds := time.monotonic() - started) > 5:
                print(f"   done in {seconds:.0f} s", flush=True)
    return folder


def run(command: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run a command quietly and return its output. On failure, show the end of it and stop."""
    # An outer make's flags would leak into the builds that this starts.
    inherited = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MFLAGS")}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=inherited | dict(env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        tail = "\n".join(done.stdout.splitlines()[-40:])
        sys.exit(f"{tail}\nfailed with status {done.returncode}: {' '.join(map(str, command))}")
    return done.stdout
