"""What is done to a site folder once the installer has filled it. Its files are read and compiled, never imported."""

import contextlib
import os
import py_compile
import re
import shutil
from pathlib import Path

from . import diagnosis

# They say who installed a package and when, and would give the same wheels different digests.
TRACES = ["INSTALLER", "REQUESTED", "uv_cache.json", "uv_build.json"]
# The second is how installers write an interpreter whose path is long or has a space.
SHEBANG = re.compile(rb"#!.*(python|pypy).*\n|#!/bin/sh\n'''exec' .*\n' '''\n")
MAX_COMPILERS = 8


def check(site: Path, for_wasm: bool) -> None:
    """Refuse what uv's own settings may have let in."""
    for record in site.glob("*.dist-info"):
        name = record.name.partition("-")[0]
        if (record / "direct_url.json").exists():
            raise diagnosis.by_url(name)
        if for_wasm and re.search(rb"^Tag:.*wasm32", (record / "WHEEL").read_bytes(), re.M):
            raise diagnosis.no_fitting_wheel(name, for_wasm)


def tidy(site: Path) -> None:
    (site / ".lock").unlink(missing_ok=True)
    # Bytecode is no part of the digest, so none may come from a wheel.
    for folder in sorted(site.rglob("__pycache__"), reverse=True):
        shutil.rmtree(folder) if folder.is_dir() else folder.unlink()
    for record in site.glob("*.dist-info/RECORD"):
        for name in TRACES:
            record.with_name(name).unlink(missing_ok=True)
        # pip's rows for scripts and data lead out of the folder, and a script's hash is about to change.
        rows = [row for row in record.read_bytes().splitlines() if not row.startswith((b"../", b"bin/"))]
        kept = [row for row in rows if os.path.isfile(site / os.fsdecode(row.rsplit(b",", 2)[0].strip(b'"')))]
        record.write_bytes(b"".join(row + b"\n" for row in sorted(kept)))
    # A set serves every interpreter of its kind, so a script cannot name one.
    for script in site.glob("bin/*"):
        if script.is_file() and (line := SHEBANG.match(text := script.read_bytes())):
            script.write_bytes(b"#!/usr/bin/env python3\n" + text[line.end() :])


def compile_some(site: Path, sources: list[Path]) -> None:
    for source in sources:
        # A source that does not compile is left for its import to report.
        with contextlib.suppress(py_compile.PyCompileError, OSError):
            py_compile.compile(
                str(source),
                dfile=str(source.relative_to(site)),
                doraise=True,
                invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
            )


def compile_all(site: Path) -> None:
    """By plain forks, since multiprocessing would write in /dev/shm."""
    sources = sorted(site.rglob("*.py"))
    count = min(len(os.sched_getaffinity(0)), MAX_COMPILERS)
    children = []
    for share in range(count):
        if child := os.fork():
            children.append(child)
            continue
        try:
            compile_some(site, sources[share::count])
            os._exit(0)
        finally:
            os._exit(1)
    if any([os.waitpid(child, 0)[1] for child in children]):  # noqa: C419 (each must be waited for)
        raise diagnosis.Refusal("unavailable", "the packages could not be compiled to bytecode", "")
