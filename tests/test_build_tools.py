"""What fetches the build's parts, names those that a system lacks, and checks the pins."""

import functools
import hashlib
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from src.engine.vm.builder import debian
from src.engine.vm.builder.progress import Failure
from support import PATIENCE, ROOT
from tools.pins import check, releases

SECURITY_FIX = "pool/updates/main/a/a_1_all.deb"


@pytest.fixture
def served(tmp_path):
    """The address of tmp_path."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def fetch(tmp_path, served, monkeypatch):
    """As on a system with no apt, whose public archives are in tmp_path."""
    for name in "DEBIAN_MIRROR", "DEBIAN_SECURITY_MIRROR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(debian, "APT_HELPER", "")
    monkeypatch.setattr(debian, "PUBLIC_MIRROR", served + "/{}")
    monkeypatch.setattr(debian, "HISTORY", served + "/history/{}/{}")
    monkeypatch.setattr(debian, "own_mirror", debian.own_mirror.__wrapped__)
    return lambda path: debian.fetch(debian.Pin(hashlib.sha256(b"it").hexdigest(), path), "then", tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("folder", "path"),
    [
        ("debian", "pool/main/a/a_1_all.deb"),
        ("debian-security", SECURITY_FIX),
        ("history/debian/then", "pool/main/a/a_1_all.deb"),
        ("history/debian-security/then", SECURITY_FIX),
    ],
)
def test_a_package_comes_from_its_archive_or_else_from_that_ones_history(tmp_path, fetch, folder, path):
    put(tmp_path / folder / path, "it")
    assert fetch(path) == b"it"


def test_a_mirror_that_is_named_is_the_only_one_asked(tmp_path, served, fetch, monkeypatch):
    for folder in "debian-security", "history/debian-security/then", "other":
        put(tmp_path / folder / SECURITY_FIX, "it")
    monkeypatch.setenv("DEBIAN_MIRROR", f"{served}/own")
    with pytest.raises(Failure, match=r"set DEBIAN_SECURITY_MIRROR to an archive that has a_1_all\.deb"):
        fetch(SECURITY_FIX)
    monkeypatch.setenv("DEBIAN_SECURITY_MIRROR", f"{served}/other")
    assert fetch(SECURITY_FIX) == b"it"


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_vm_images_kernel_is_from_the_security_suite(machine):
    kernel = debian.read_lock(ROOT / f"src/engine/vm/builder/{machine}.lock")[1][0]
    assert (kernel.name.startswith("linux-image-"), kernel.archive) == (True, debian.SECURITY)


def test_each_missing_program_is_named_with_the_systems_own_command(tmp_path):
    for name, version in {"clang": "clang version 18.1.3", "cmake": "cmake version 3.22.1", "dnf": ""}.items():
        put(tmp_path / name, f"#!/bin/sh\necho {version}\n")
        (tmp_path / name).chmod(0o755)
    for name in "ninja", "node":
        (tmp_path / name).symlink_to(shutil.which(name))
    command = [sys.executable, "-m", "tools.toolchain"]
    done = subprocess.run(command, cwd=ROOT, env={"PATH": os.fspath(tmp_path)}, capture_output=True, timeout=PATIENCE)
    lacks, hint = done.stderr.decode().splitlines()
    assert (done.returncode, lacks) == (
        1,
        "The build lacks: clang 19 or later, ld.lld, wasm-ld, llvm-ar, llvm-objcopy, llvm-objdump, llvm-profdata, "
        "llvm-strip, cmake 3.25 or later, npm 8 or later",
    )
    assert hint.startswith("hint: sudo dnf install clang")


def test_newer_releases_are_found_in_each_registry(tmp_path, served, monkeypatch, capsys):
    for name in "pypi_index", "npm_registry", "crates_index":
        monkeypatch.setattr(releases, name, lambda: served)
    files = ["a_b-1.0.1-py3-none-any.whl", "a_b-1.10.tar.gz", "a_b-2.0.tar.gz", "a_b-3.0rc1.tar.gz"]
    links = "".join(f'<a href="{name}">{name}</a>' for name in files)
    put(tmp_path / "a-b/index.html", f'{links}<a href="x" data-yanked="">a_b-4.0.tar.gz</a>')
    put(tmp_path / "left", json.dumps({"versions": {"0.1.0": {}, "0.1.1": {}, "0.2.0": {}}}))
    put(tmp_path / "wa/sm/wasmtime", "\n".join(json.dumps({"vers": f"5.0.{n}", "yanked": n == 3}) for n in range(4)))
    put(tmp_path / "requirements.txt", "A.b==1.0.1\nunknown==1\n")
    packages = {"": {}, "node_modules/left": {"version": "0.1.0", "integrity": ""}}
    put(tmp_path / "package-lock.json", json.dumps({"packages": packages}))
    put(tmp_path / "deps.lock", '[w]\nregistry = "crates"\nname = "wasmtime"\nversion = "5.0.0"')
    names = [os.fspath(tmp_path / name) for name in ("requirements.txt", "package-lock.json", "deps.lock")]
    assert not check.check(names)
    assert [line.strip() for line in capsys.readouterr().out.splitlines() if line.startswith(" ")] == [
        "A.b 1.0.1: 1.10, 2.0",
        "unknown 1: cannot be checked: HTTP Error 404: File not found",
        "left 0.1.0: 0.1.1",
        "wasmtime 5.0.0: 5.0.2",
    ]
    put(tmp_path / "requirements.txt", "a-b==2.0")
    assert check.check(names[:1])
