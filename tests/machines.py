"""What the tests of the vm engine share. `make test` has built the image."""

import contextlib
import os
from pathlib import Path

from support import ROOT, descendants

MACHINE = os.uname().machine
CACHE = ROOT / "build/test-cache"
STORE = CACHE / "vm/v1"
VM = {"engine": "vm", "allow_weaker": True}
VM_FLAGS = ["--engine", "vm", "--allow-weaker"]


def monitors_of(pid):
    """The QEMUs beneath a process."""
    found = []
    for one in descendants(pid):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{one}/comm").read_text().startswith("qemu"):
                found.append(one)
    return found


def cache_with_image(folder):
    """A cache with no snapshots."""
    (folder / "vm/v1").mkdir(parents=True)
    (folder / "vm/v1/images").symlink_to(STORE / "images")
    return os.fspath(folder)
