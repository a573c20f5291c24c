"""Disks of whole Debian systems, with systemd, made by mmdebstrap and kept in the build's cache. That takes root."""

import hashlib
import re
import shutil
from pathlib import Path

from src.engine.vm.builder.debian import MAIN, own_mirror
from tools.cache import ROOT, cached, run

SUITES = {"Debian 12": "bookworm", "Debian 13": "trixie"}
AARCH64 = "aarch64"
PACKAGES = """linux-image-amd64 initramfs-tools udev systemd-sysv dbus-user-session libpam-systemd apparmor python3
    ca-certificates curl procps qemu-system-x86 erofs-utils docker.io podman uidmap"""
UNIT = """[Unit]
Requires=dev-virtio\\x2dports-agent.device
After=dev-virtio\\x2dports-agent.device systemd-logind.service systemd-user-sessions.service
RequiresMountsFor=/shared
[Service]
ExecStart=/usr/bin/python3 /shared/agent.py
[Install]
WantedBy=multi-user.target
"""
BEFORE = """mkdir -p "$1/etc/initramfs-tools/conf.d"
printf 'MODULES=list\\nCOMPRESS=gzip\\n' > "$1/etc/initramfs-tools/conf.d/small"
printf 'virtio_pci\\nvirtio_blk\\next4\\ncrc32c\\n' > "$1/etc/initramfs-tools/modules"
"""
AFTER = """mkdir "$1/shared"
echo 'shared /shared 9p ro,trans=virtio,msize=1048576,cache=loose' > "$1/etc/fstab"
echo '127.0.0.1 localhost' > "$1/etc/hosts"
printf %s "$UNIT" > "$1/etc/systemd/system/agent.service"
chroot "$1" systemctl enable agent
chroot "$1" systemctl disable docker.service containerd podman.service podman-restart podman-auto-update.service
chroot "$1" useradd --create-home --shell /bin/bash --groups kvm,docker tester
"""


def system(name):
    """The folder that has its `kernel`, `initrd` and `disk`."""
    suite = SUITES[name]
    options = ["--variant=apt", f"--include={','.join(PACKAGES.split() + ['docker-cli'] * (suite != 'bookworm'))}"]
    options += ["--dpkgopt=force-confold", "--dpkgopt=path-exclude=/usr/share/doc/*"]
    options += [f"--setup-hook={BEFORE}", f"--customize-hook={AFTER}"]

    def make(folder):
        run(["mmdebstrap", *options, suite, folder / "root", own_mirror(MAIN)], env={"UNIT": UNIT})
        run(["mke2fs", "-q", "-t", "ext4", "-d", folder / "root", folder / "disk", "8G"])
        for kept, pattern in ("kernel", "vmlinuz-*"), ("initrd", "initrd.img-*"):
            shutil.copy(next(Path(folder, "root/boot").glob(pattern)), folder / kept)
        shutil.rmtree(folder / "root")

    digest = hashlib.sha256(repr([options, UNIT]).encode()).hexdigest()
    return cached(f"host-{suite}-{digest[:12]}", f"making a disk of {name}", make)


def base_image():
    """A tar that stands for the Containerfile's base. It has the packages that that installs, as a host has no network."""
    (installed,) = re.findall(r"--no-install-recommends (ca-certificates .*) \\", (ROOT / "Containerfile").read_text())
    options = ["--variant=apt", f"--include={','.join(installed.split())}", "--dpkgopt=path-exclude=/usr/share/doc/*"]
    options += ['--customize-hook=rm "$1/etc/apt/sources.list"']

    def make(folder):
        run(["mmdebstrap", *options, "bookworm", folder / "base.tar", own_mirror(MAIN)])

    digest = hashlib.sha256(repr(options).encode()).hexdigest()
    return cached(f"host-image-{digest[:12]}", "making a base image", make) / "base.tar"
