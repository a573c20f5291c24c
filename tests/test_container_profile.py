"""The seccomp profile for Docker and Podman, loaded as they load it. tests/hosts tries it in the real ones."""

import ctypes
import errno
import json
import re
import subprocess
import sys

import pytest

import support
from support import PATIENCE, ROOT, cloche, result
from test_weaker import ALLOW, FAIL_WITH, SECCOMP

pytestmark = pytest.mark.resources


def profile():
    return json.loads(cloche("doctor", "--seccomp").stdout)


def allowed_names():
    return {name for rule in profile()["syscalls"] if rule["action"] == "SCMP_ACT_ALLOW" for name in rule["names"]}


@pytest.fixture
def enter(monkeypatch):
    """Every command is started under the profile."""
    refusal, names = profile()["defaultErrnoRet"], allowed_names()

    def load():
        handle = ctypes.c_void_p(SECCOMP.seccomp_init(FAIL_WITH | refusal))
        for name in names:
            assert SECCOMP.seccomp_rule_add(handle, ALLOW, SECCOMP.seccomp_syscall_resolve_name(name.encode()), 0) == 0
        assert SECCOMP.seccomp_load(handle) == 0

    monkeypatch.setattr(support.Caller, "options", {"preexec_fn": load})
    return load


def test_it_has_each_call_that_the_source_names_and_each_that_a_guest_may_make():
    named = {name for path in ROOT.glob("src/**/*.c") for name in re.findall(r"\bSYS[_(](\w+)", path.read_text())}
    named |= {name for path in ROOT.glob("src/**/*.c") for name in re.findall(r"SCMP_SYS\((\w+)", path.read_text())}
    guests = (ROOT / "src/confine/guest_filter.c").read_text().partition("allowed[] =")[2].partition(";")[0]
    named |= set(" ".join(re.findall(r'"(.*?)"', guests)).split())
    calls = {name for name in named if SECCOMP.seccomp_syscall_resolve_name(name.encode()) >= 0}
    # Many hosts refuse it, and CPU time is then read from /proc alone.
    assert calls - allowed_names() == {"perf_event_open"}


def test_every_engine_but_vm_works_under_it(enter):
    trials = json.loads(cloche("doctor", "--json").stdout)
    assert {trial["status"] for trial in trials if trial["engine"] != "vm" and trial["language"] != "rust"} == {"ok"}


def test_a_program_has_its_mount_and_its_host_under_it(enter, site, tmp_path):
    code = f"import os; os.system('curl -so /data/page {site.url}/')"
    assert result(code, engine="process", allowed_hosts=[site.host], allowed_files=[f"{tmp_path}::/data:rw"]) == 0
    assert (tmp_path / "page").stat().st_size


@pytest.mark.parametrize("name", ["bpf", "io_uring_setup", "keyctl", "ptrace", "userfaultfd"])
def test_it_refuses_what_cloche_has_no_use_for(enter, name):
    number = SECCOMP.seccomp_syscall_resolve_name(name.encode())
    code = f"import ctypes as c; c.CDLL(None, use_errno=True).syscall({number}, -1, 0, 0, 0); exit(c.get_errno())"
    assert subprocess.call([sys.executable, "-c", code], preexec_fn=enter, timeout=PATIENCE) == errno.ENOSYS
