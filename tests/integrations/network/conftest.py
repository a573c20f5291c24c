import ctypes
import fcntl
import os
import shutil
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from internet import KEY, Internet

from support import ROOT, cloche

DEBIAN_PACKAGES = {
    "curl": "curl",
    "git": "git",
    "go": "golang-go",
    "wget": "wget",
    "/usr/bin/javac": "default-jdk-headless",
    "/usr/bin/pg_ctlcluster": "postgresql",
}
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def leave_the_network():
    """From here on there is only loopback, so no lookup of a made-up name and no program's update check gets out."""
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)):
        raise OSError(ctypes.get_errno(), "this suite needs a network namespace of its own")
    if user:
        for name, text in [("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")]:
            Path("/proc/self", name).write_text(text)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


@pytest.fixture(scope="session", autouse=True)
def internet(tmp_path_factory):
    if missing := [package for program, package in DEBIAN_PACKAGES.items() if not shutil.which(program)]:
        subprocess.run([ROOT / "tools/install-system-packages", *missing], check=True)
    leave_the_network()
    with Internet(tmp_path_factory.mktemp("internet")) as servers:
        yield servers


@pytest.fixture(autouse=True)
def operator(internet, in_own_folder, monkeypatch):
    """The supervisor has the key, trusts the servers' authority, and finds policy.toml in its folder."""
    internet.forget()
    monkeypatch.setenv("SSL_CERT_FILE", str(internet.authority))
    monkeypatch.setenv("KEY", KEY)
    Path("policy.toml").write_text(internet.policy())
    shutil.copytree(Path(__file__).with_name("clients"), ".", dirs_exist_ok=True)


@pytest.fixture
def shell():
    """Runs a script with `cloche exec`, and gives all that it printed."""

    def run(script, *flags, status=0):
        done = cloche("exec", "--policy", "policy.toml", *flags, "--", "bash", "-ec", script)
        shown = (done.stdout + done.stderr).decode()
        assert done.returncode == status, shown
        assert KEY not in shown
        return shown

    return run
