"""Each layer of a boundary by itself, where another would hide its absence. All tries are on the test's own things."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest
from machines import CACHE

import support
from support import LIBEXEC, PATIENCE, ROOT, ask, descendants, error, started, status_of
from test_process import attempts, folder
from test_weaker import ALLOW, FAIL_WITH, HOSTS, MASKED_EQUAL, SECCOMP, WEAKER, refuse

CHANNEL, LIFELINE = 3, 4
KILLED = -signal.SIGSYS
PR_SET_SECCOMP = 22
# What each gets for a system call that it may not make.
HELPERS = {
    "interpreter": KILLED,
    "module": KILLED,
    "compiler": KILLED,
    "scanner": KILLED,
    "passkey": errno.ENOSYS,
    "gateway": KILLED,
    "egress": errno.ENOSYS,
    "sql": errno.ENOSYS,
    "rustc": errno.EPERM,
    "qemu": errno.EPERM,
}


def command_for(helper):
    if helper == "sql":
        sqlite3.connect("a.db").execute("create table if not exists t(a)").connection.close()
        return ["cloche-sql", "a.db"]
    if helper == "rustc":
        crates = max(CACHE.glob("rust/v1/crates/*/toolchain.json"), key=os.path.getmtime).parent
        return ["cloche-rustc", crates, tempfile.mkdtemp(dir=".")]
    if helper == "qemu":
        os.makedirs("bin", exist_ok=True)
        return ["cloche-monitor", "emulated", os.path.abspath("bin/qemu")]
    return {
        "interpreter": ["cloche-worker", LIBEXEC, "javascript"],
        "module": ["cloche-worker", LIBEXEC, "wasm"],
        "scanner": ["cloche-scanner"],
        "passkey": ["cloche-passkey"],
        "compiler": ["cloche-compiler", LIBEXEC, "typescript"],
        "gateway": ["cloche-gateway"],
        "egress": ["cloche-egress"],
    }[helper]


def pretend(layers):
    """From here on, the calls that would apply these layers succeed and do nothing."""
    handle = ctypes.c_void_p(SECCOMP.seccomp_init(ALLOW))
    calls = {"landlock": [("landlock_restrict_self", 0)], "seccomp": [("seccomp", 0), ("prctl", PR_SET_SECCOMP)]}
    calls["user"] = [("setresuid", 0)]
    for name, first in (call for layer in layers for call in calls[layer]):
        condition = (ctypes.c_uint64 * 3)(MASKED_EQUAL << 32, 2**32 - 1, first)
        call = SECCOMP.seccomp_syscall_resolve_name(name.encode())
        assert SECCOMP.seccomp_rule_add_array(handle, FAIL_WITH, call, int(first != 0), condition) == 0
    assert SECCOMP.seccomp_load(handle) == 0


def intrude(helper, without, **variables):
    """How the try of tests/c/intruder.c ends in the real program, when that lacks the layers in `without`."""
    program, *arguments = command_for(helper)
    (ours, theirs), (alive, lifeline) = socket.socketpair(), socket.socketpair()

    def prepare():
        copies = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 16) for end in (theirs, lifeline)]
        for copy, place in zip(copies, (CHANNEL, LIFELINE), strict=True):
            os.dup2(copy, place)
        pretend([*without, "user"])

    with ours, theirs, alive, lifeline, open(os.devnull, "w") as null:
        socket.send_fds(ours, [bytes(8)], [null.fileno()] * 5)
        return subprocess.run(
            [LIBEXEC / program, *arguments],
            env={"LD_PRELOAD": str(ROOT / "build/test-bin/libintruder.so"), **variables},
            preexec_fn=prepare,
            close_fds=False,
            start_new_session=True,
            timeout=PATIENCE,
        ).returncode


@pytest.mark.parametrize("helper", HELPERS)
def test_landlock_alone_keeps_each_helper_from_files(helper):
    Path("private").write_text("hidden")
    opens = {"INTRUDER_OPENS": os.path.abspath("private")}
    assert intrude(helper, ["seccomp", "landlock"], **opens) == 0
    assert intrude(helper, ["seccomp"], **opens) == errno.EACCES


@pytest.mark.parametrize("helper", HELPERS)
def test_seccomp_alone_keeps_each_helper_from_sockets(helper):
    family = {"INTRUDER_IS_LOCAL": "1"} if helper == "egress" else {}
    assert intrude(helper, ["seccomp", "landlock"], **family) == 0
    assert intrude(helper, ["landlock"], **family) == HELPERS[helper]


def test_esbuild_has_a_filter_of_its_own():
    """They are counted, since in a container every process has one."""
    with started("batch", "-") as process:
        assert ask(process, {"code": "1", "language": "ts"})["success"]
        (esbuild,) = (status for status in map(status_of, descendants(process.pid)) if status["Name"] == "esbuild")
        assert int(esbuild["Seccomp_filters"]) == int(status_of(process.pid)["Seccomp_filters"]) + 1


@pytest.mark.engines("process")
def test_landlock_alone_keeps_a_pipe_out_of_a_mount():
    data = folder("data")
    assert attempts("os.mkfifo('data/a')", "os.mkfifo('/tmp/a')", allowed_files=["data:rw"]) == ["EACCES", None]
    assert os.listdir(data) == []


def test_without_namespaces_a_guest_has_less_than_its_template(monkeypatch):
    """The template's rules give it every guest's scratch space, so only the guest's own keep guests apart."""
    monkeypatch.setattr(support.Caller, "options", {"preexec_fn": lambda: refuse(HOSTS["docker"])})
    monkeypatch.setenv("TMPDIR", str(folder("temporary").absolute()))
    assert attempts("os.listdir('.')", "os.listdir('../..')", **WEAKER) == [["main.py"], "EACCES"]


@contextlib.contextmanager
def all_of_localhost(port):
    """The name has a second address, whose port is to be the test's too."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(socket.socket(socket.AF_INET6)).bind(("::1", port))
        except OSError as cause:
            if cause.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                raise
        yield


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_private_address_is_not_even_connected_to(host):
    with socket.create_server(("127.0.0.1", 0)) as server, all_of_localhost(server.getsockname()[1]):
        code = f"await fetch('http://{host}:{server.getsockname()[1]}/')"
        failure = error(code, "js", allowed_hosts=["*"], timeout="3s")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "loopback or private" in failure["message"]


def test_a_connection_to_a_private_name_is_not_kept_for_another_entry(site):
    named = f"http://localhost:{site.server_port}"
    code = f"await fetch('{named}/ok/a'); await fetch('{named}/admin')"
    with all_of_localhost(site.server_port):
        assert error(code, "js", allowed_hosts=["*", f"GET {named}/ok/"])["error_type"] == "denied"
    assert [visit["path"] for visit in site.visits] == ["/ok/a"]


@pytest.mark.engines("wasm")
def test_a_link_in_a_mount_reads_nothing_beside_it():
    Path("private").write_text("hidden")
    (folder("data") / "up").symlink_to("../private")
    assert error("open('data/up').read()", allowed_files=["data"])["exception"] == "PermissionError"
