"""A disk of Debian 12 for aarch64. Its packages are only unpacked, since their scripts could not run here."""

import compileall
import hashlib
import re
import shutil
import stat
from pathlib import Path

from src.engine.vm.builder import debian, root
from src.engine.vm.builder.boot import cpio_entry
from tools.cache import cached, run
from tools.pins.debian_index import needs_of, read_index

PACKAGES = """base-files bash busybox-static ca-certificates coreutils curl dash erofs-utils grep gzip libc-bin mount
    ncurses-base nodejs procps python3 qemu-system-arm sed tar util-linux"""
DRIVERS = "virtio_pci virtio_blk virtio_console virtio_rng crc32c_generic ext4 9pnet_virtio 9p overlay"
FIRST = """#!/busybox sh
for driver in /drivers/*; do /busybox insmod $driver; done
/busybox mount -t devtmpfs dev /dev
until /busybox mount -t ext4 /dev/vda /root; do /busybox sleep 1; done
exec /busybox switch_root /root /start
"""
FILES = {
    "start": """#!/bin/bash
export PATH=/usr/local/bin:/usr/bin:/usr/sbin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm /dev/virtio-ports /shared /home/tester
mount -t devpts pts /dev/pts; mount -t tmpfs shm /dev/shm; mount -t tmpfs tmp /tmp; ln -s /proc/self/fd /dev/fd
mount -t 9p -o ro,trans=virtio,msize=1048576,cache=loose shared /shared
ln -s /dev/vport* /dev/virtio-ports/agent
chown tester /home/tester /dev/kvm; ldconfig; busybox ip link set lo up
cat /usr/share/ca-certificates/mozilla/* > /etc/ssl/certs/ca-certificates.crt
python3 /shared/agent.py
""",
    "etc/passwd": "root:x:0:0::/root:/bin/bash\ntester:x:1000:1000::/home/tester:/bin/bash\n",
    "etc/group": "root:x:0:\ntester:x:1000:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/pam.d/runuser-l": "auth sufficient pam_rootok.so\nsession required pam_permit.so\n",
}


def unpack(tree, scratch):
    index, names = read_index("bookworm", "arm64"), PACKAGES.split()
    for name in names:
        names.extend(need for need in needs_of(index[name]) if need in index and need not in names)
    root.start(tree)
    for name in {*names, *needs_of(index["linux-image-arm64"]), "libpam-modules"}:
        package = debian.fetch(debian.Pin(index[name]["SHA256"], index[name]["Filename"]), "now", scratch, scratch)
        root.add_package(tree, package, re.compile(r"usr/share/(doc|man|locale)(/|$)|.*/drivers/(gpu|media|net)(/|$)"))


def initrd_of(tree):
    options = ["--dirname", tree, "--set-version", next(tree.glob("lib/modules/*")).name]
    run(["/sbin/depmod", "--basedir", tree, options[-1]])
    listed = run(["/sbin/modprobe", *options, "--show-depends", "--all", *DRIVERS.split()])
    drivers = dict.fromkeys(re.findall(r"^insmod (\S+)", listed, re.MULTILINE))
    files = [(name, stat.S_IFDIR | 0o755, b"") for name in ("dev", "drivers", "root")]
    files += [(f"drivers/{at:02}.ko", stat.S_IFREG, Path(path).read_bytes()) for at, path in enumerate(drivers)]
    programs = {"init": FIRST.encode(), "busybox": (tree / "bin/busybox").read_bytes()}
    files += [(name, stat.S_IFREG | 0o755, contents) for name, contents in programs.items()]
    return b"".join(cpio_entry(number, *file) for number, file in enumerate([*files, ("TRAILER!!!", 0, b"")], 1))


def make(folder):
    tree, scratch = folder / "scratch/tree", folder / "scratch"
    unpack(tree, scratch)
    shutil.copy(next(tree.glob("boot/vmlinuz-*")), folder / "kernel")
    (folder / "initrd").write_bytes(initrd_of(tree))
    shutil.rmtree(tree / "lib/modules")
    for name, text in FILES.items():
        (tree / name).write_text(text)
    (tree / "start").chmod(0o755)
    compileall.compile_dir(tree / "usr/lib/python3.11", quiet=2, stripdir=tree, prependdir="/")
    run(["mke2fs", "-q", "-t", "ext4", "-d", tree, folder / "disk", "8G"])
    shutil.rmtree(scratch)


def aarch64_system():
    """The folder that has its `kernel`, `initrd` and `disk`."""
    digest = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    return cached(f"host-aarch64-{digest[:12]}", "making a disk of Debian 12 for aarch64", make)
