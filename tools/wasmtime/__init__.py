"""Wasmtime's library and headers: from its makers' wheel, or built from the crate, which has every security release."""

import hashlib
import json
import os
import platform
import shutil
import sys
from pathlib import Path

from tools.cache import cached, run
from tools.fetch import fetch

PROJECT = Path(__file__).parent


def build(folder: Path) -> None:
    if not shutil.which("cargo"):
        sys.exit("WASMTIME=crate needs cargo, which is not on PATH\nhint: install Rust with rustup")
    run(["cargo", "build", "--release", "--locked", "--target-dir", folder / "target"], cwd=PROJECT)
    (folder / "target/release/libwasmtime.so").rename(folder / "libwasmtime.so")
    shutil.rmtree(folder / "target")
    described = json.loads(run(["cargo", "metadata", "--quiet", "--locked", "--format-version=1"], cwd=PROJECT))
    crate = next(package for package in described["packages"] if package["name"] == "wasmtime-c-api-impl")
    shutil.copytree(Path(crate["manifest_path"]).with_name("include"), folder / "include")


def locate(machine: str) -> tuple[Path, Path]:
    """The library, and the folder of its headers."""
    source = os.environ.get("WASMTIME") or "wheel"
    if source == "wheel":
        return next(fetch(f"wasmtime-{machine}").rglob("_libwasmtime.so")), fetch("wasmtime-headers") / "include"
    if source != "crate":
        sys.exit(f"WASMTIME is {source}\nhint: set it to wheel or crate")
    if machine != platform.machine():
        sys.exit(f"WASMTIME=crate builds only for this processor\nhint: build on {machine}, or use the wheel")
    key = hashlib.sha256(b"".join((PROJECT / name).read_bytes() for name in ("Cargo.toml", "Cargo.lock"))).hexdigest()
    folder = cached(f"wasmtime-crate-{key[:12]}", "building Wasmtime from its crate (about ten minutes)", build)
    return folder / "libwasmtime.so", folder / "include"
