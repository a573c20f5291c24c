"""image STORE FOLDER, or disk FOLDER FILE. It prints "done", or why not and a hint."""

import fcntl
import os
import platform
import shutil
import sys
from pathlib import Path

from . import boot, debian, root
from .progress import Failure, say

LIBEXEC = Path(__file__).resolve().parents[2]
# Another version of Cloche may still be using its own.
KEPT_IMAGES = 3


def fill(folder: Path, cache: Path, scratch: Path) -> None:
    moment, pins = debian.read_lock(Path(__file__).with_name(f"{platform.machine()}.lock"))
    tree = scratch / "tree"
    root.start(tree)
    for number, pin in enumerate(pins, 1):
        say(f"[{number}/{len(pins)}] {pin.name}")
        package = debian.fetch(pin, moment, cache, scratch)
        if pin.name.startswith("linux-image-"):
            boot.write(package, LIBEXEC / "vm/init", folder)
        else:
            root.add_package(tree, package)
    say("compiling Python's library")
    root.add_own(tree, LIBEXEC)
    root.compile_python(tree)
    say("writing the root disk")
    root.make_disk(tree, folder / "root")
    for name in "kernel", "initrd":
        with open(folder / name, "rb") as written:
            os.fsync(written.fileno())


def build_image(store: Path, folder: Path) -> None:
    root.find_mkfs()
    store.mkdir(0o700, parents=True, exist_ok=True)
    scratch = store / "building"
    with open(store / "building.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            os.utime(folder)
            return
        shutil.rmtree(scratch, ignore_errors=True)
        for needed in store / "debian", folder.parent, scratch / "image":
            needed.mkdir(parents=True, exist_ok=True)
        try:
            fill(scratch / "image", store / "debian", scratch)
            (scratch / "image").rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        for old in sorted(folder.parent.iterdir(), key=os.path.getmtime)[:-KEPT_IMAGES]:
            shutil.rmtree(old, ignore_errors=True)


def main() -> None:
    verb, first, second = sys.argv[1:]
    os.umask(0o022)
    try:
        (build_image if verb == "image" else root.make_disk)(Path(first), Path(second))
        print("done", flush=True)
    except Failure as failure:
        print(*failure.args, sep="\n", flush=True)
    except OSError as error:
        print(f"cannot make the vm engine's disks: {error}", flush=True)
