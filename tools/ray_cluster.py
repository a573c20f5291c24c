"""A Ray cluster on this machine, for the tests and the benchmark, in a network namespace that has only loopback."""

import contextlib
import ctypes
import fcntl
import os
import secrets
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools.cache import ROOT

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
NAMESPACE = "/proc/self/ns/net"
FIRST_NAMESPACE = os.readlink(NAMESPACE)


def isolate() -> None:
    """Ray listens on every interface and probes outside addresses. Call this before any thread is started."""
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)):
        raise OSError(ctypes.get_errno(), "cannot make the network namespace that Ray is kept in")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    for name in [name for name in os.environ if name.startswith("RAY_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    # With the second, Ray takes 127.0.0.1 as its address and does not look for another.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


@contextlib.contextmanager
def cluster(*cpus: int, **settings: object) -> Iterator[Any]:
    """Ray's own Cluster, with a node of each size. The first is the head. `settings` are Ray's system configuration."""
    if os.readlink(NAMESPACE) == FIRST_NAMESPACE:
        raise RuntimeError("call isolate() first")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ.update(HOME=home, RAY_AUTH_TOKEN=secrets.token_hex(), RAY_TMPDIR=home, CLOCHE_HOME=f"{home}/cloche")
        os.environ["PYTHONPATH"] = str(ROOT / "build/sdk/python")
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        # Otherwise each of Ray's many processes would compile all of Ray.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            nodes.add_node(num_cpus=cpus[0], include_dashboard=False, _system_config=settings)
            for count in cpus[1:]:
                nodes.add_node(num_cpus=count)
            yield nodes
        finally:
            for node in reversed(nodes.list_all_nodes()):
                nodes.remove_node(node, allow_graceful=False)
