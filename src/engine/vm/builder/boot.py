"""The kernel, and the initrd that holds the init and the drivers that it needs to find the root."""

import os
import stat
from pathlib import Path

from . import debian

# In the order that they need each other.
DRIVERS = [
    "virtio_ring",
    "virtio",
    "virtio_mmio",
    "virtio_console",
    "virtio_blk",
    "crc32c_generic",
    "libcrc32c",
    "erofs",
    "overlay",
]


def cpio_entry(number: int, name: str, mode: int, data: bytes = b"") -> bytes:
    fields = [number, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0]
    head = b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0"
    return head + bytes(-len(head) % 4) + data + bytes(-len(data) % 4)


def write(package: bytes, init: Path, folder: Path) -> None:
    found = {}
    for entry, data in debian.entries(package):
        name = os.path.basename(entry.name)
        if name.startswith("vmlinuz-"):
            (folder / "kernel").write_bytes(data)
        elif name.removesuffix(".ko") in DRIVERS and entry.isreg():
            found[name.removesuffix(".ko")] = data
    # One that the package lacks is part of the kernel.
    drivers = [found[name] for name in DRIVERS if name in found]
    files = [(name, stat.S_IFDIR | 0o755, b"") for name in ("dev", "drivers", "image")]
    files += [(f"drivers/{number}", stat.S_IFREG | 0o644, data) for number, data in enumerate(drivers)]
    files += [("init", stat.S_IFREG | 0o755, init.read_bytes()), ("TRAILER!!!", 0, b"")]
    (folder / "initrd").write_bytes(b"".join(cpio_entry(number, *file) for number, file in enumerate(files, 1)))
