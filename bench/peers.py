"""Installs the peers from their registries. One that cannot be had is left out, with a word."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tools import cpython_native
from tools.cache import ROOT, cached, run

SANDLOCK = "sandlock==0.9.0"


@dataclass
class Peers:
    python: Path
    """CPython of the guest's version, built for this machine."""
    packages: Path | None
    has_quickjs_emscripten: bool
    bwrap: list[str] | None
    data_python: Path
    """The system's Python, in a virtual environment with pandas."""
    has_sandlock: bool
    gvisor: list[str] | None

    @property
    def environment(self) -> dict[str, str]:
        return os.environ | {"PYTHONPATH": str(self.packages), "PATH": f"{self.packages}/bin:{os.environ['PATH']}"}


def _attempt(what: str, install: Callable[[], object]) -> bool:
    try:
        install()
    except (SystemExit, OSError, subprocess.CalledProcessError) as failure:
        print(f"skipping {what}: {str(failure).splitlines()[-1]}", file=sys.stderr)
        return False
    return True


def _python_packages() -> Path:
    requirements = ROOT / "bench/requirements.txt"
    options = ["--python-version", "3.13", "--only-binary", ":all:", "-r", str(requirements)]

    def make(folder: Path) -> None:
        run([sys.executable, "-m", "pip", "install", "--target", folder, *options])

    return cached(f"peers-{hashlib.sha256(requirements.read_bytes()).hexdigest()[:12]}", "installing the peers", make)


def _data_python() -> Path:
    pins = [
        line
        for line in (ROOT / "tools/requirements.txt").read_text().split()
        if line.startswith(("numpy==", "pandas=="))
    ]

    def make(folder: Path) -> None:
        run(["/usr/bin/python3", "-m", "venv", "--without-pip", folder])
        run([sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", *pins])

    return cached("-".join(pins), "installing pandas", make) / "bin/python"


def _try_sandlock(python: Path) -> None:
    run([sys.executable, "-m", "pip", "--python", python, "install", "--only-binary", ":all:", SANDLOCK])
    run([python, ROOT / "bench/sandlock_peer.py", "print(1)", "1", "1", "0"])


def install() -> Peers:
    bwrap = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--ro-bind", "/", "/"]
    gvisor = ["runsc", "--rootless", "--network=none", "--ignore-cgroups", "do"]
    data_python = _data_python()
    return Peers(
        cpython_native.build() / "bin/python3",
        _python_packages() if _attempt("Deno, pyeryx and pydantic-monty", _python_packages) else None,
        _attempt("quickjs-emscripten", lambda: run(["npm", "ci"], cwd=ROOT / "bench")),
        bwrap if _attempt("bwrap", lambda: run([*bwrap, "true"])) else None,
        data_python,
        _attempt("sandlock", lambda: _try_sandlock(data_python)),
        gvisor if _attempt("gVisor", lambda: run([*gvisor, "/bin/true"])) else None,
    )
