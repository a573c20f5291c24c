"""Installs the peers from their registries. One that cannot be had is left out, with a word."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tools import cpython
from tools.cache import ROOT, cached, run
from tools.fetch import PINS


@dataclass
class Peers:
    python: Path
    """CPython of the guest's version, built for this machine."""
    packages: Path | None
    has_quickjs_emscripten: bool
    bwrap: list[str] | None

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


def install() -> Peers:
    native = cached(
        f"cpython-native-{PINS['cpython']['sha256'][:12]}",
        "building CPython for this machine, to compare with (about three minutes)",
        lambda folder: cpython.build_native(folder, "-O3"),
    )
    bwrap = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--ro-bind", "/", "/"]
    return Peers(
        native / "python",
        _python_packages() if _attempt("Deno, pyeryx and pydantic-monty", _python_packages) else None,
        _attempt("quickjs-emscripten", lambda: run(["npm", "ci"], cwd=ROOT / "bench")),
        bwrap if _attempt("bwrap", lambda: run([*bwrap, "true"])) else None,
    )
