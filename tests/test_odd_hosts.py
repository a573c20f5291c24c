"""A host that lacks something which most have gets the run, or an error with the real cause."""

import errno
import json
import shutil
import subprocess

import pytest

import support
from support import PATIENCE, ROOT, error, result
from test_weaker import refuse

COMMAND = [ROOT / "build/bin/cloche", "run", "--engine", "process", "--lang", "sh", "--json", "-c", "echo ran"]


def refusing(monkeypatch, call, number):
    monkeypatch.setattr(support.Caller, "options", {"preexec_fn": lambda: refuse([(call, number, 0)])})


def test_a_root_needs_no_dev_shm():
    devices = [word for name in ("null", "zero", "random", "urandom") for word in ("--dev-bind", *[f"/dev/{name}"] * 2)]
    bare = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--tmpfs", "/dev", *devices]
    envelope = json.loads(subprocess.run(bare + COMMAND, stdout=subprocess.PIPE, timeout=PATIENCE).stdout)
    assert (envelope["error"], envelope["stdout"]) == (None, "ran\n")


def test_a_root_that_cannot_be_built_is_not_blamed_on_namespaces(monkeypatch):
    refusing(monkeypatch, "symlinkat", errno.ENOSPC)
    assert error("1", engine="process")["message"] == "cannot make a root for the sandbox: No space left on device"


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.EPERM])
def test_a_filter_that_hides_pidfds_is_not_taken_for_an_old_kernel(monkeypatch, number):
    refusing(monkeypatch, "pidfd_open", number)
    assert "allow pidfd_open" in error("1", engine="wasm")["hint"]


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])
def test_each_python_that_a_host_may_have(version):
    python = shutil.which(f"python{version}")
    if not python or subprocess.run([python, "-V"], capture_output=True, timeout=PATIENCE).returncode:
        pytest.skip(f"this machine has no python{version}")
    code = "import cloche, sys; ['%d.%d' % sys.version_info[:2], cloche.input]"
    assert result(code, engine="process", python=python, input={"a": [1.5]}) == [version, {"a": [1.5]}]
