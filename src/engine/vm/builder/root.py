"""The read-only root: Debian's programs, and this build's own runners."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from . import debian
from .progress import Failure

UNWANTED = re.compile(
    r"usr/share/(doc|man|info|locale|lintian|bug|menu|applications|pixmaps|gdb|binfmts)(/|$)|var(/|$)"
)
MERGED = ["bin", "sbin", "lib", "lib64"]
# What the packages' own scripts would have made.
LINKS = {
    "usr/bin/awk": "mawk",
    "usr/bin/pager": "less",
    "usr/bin/python": "python3",
    "usr/bin/which": "which.debianutils",
}
OWN = ["cloche-nursery", "python", "deno"]
DISK_UUID = "636c6f63-6865-4000-8000-000000000001"


def start(tree: Path) -> None:
    for name in "dev", "proc", "mnt", "tmp", "opt/packages", "opt/cloche", *(f"usr/{name}" for name in MERGED):
        (tree / name).mkdir(parents=True)
    for name in MERGED:
        (tree / name).symlink_to(f"usr/{name}")


def place_of(name: str) -> str:
    name = os.path.normpath(name).lstrip("/")
    return f"usr/{name}" if name.partition("/")[0] in MERGED else name


def add_package(tree: Path, package: bytes, unwanted: re.Pattern[str] = UNWANTED) -> None:
    """Links are made relative, so that the tree also works where it lies."""
    for entry, data in debian.entries(package):
        name = place_of(entry.name)
        path = tree / name
        if unwanted.match(name) or os.path.lexists(path):
            continue
        if entry.isdir():
            path.mkdir()
        elif entry.issym():
            target = place_of(os.path.join(os.path.dirname(entry.name), entry.linkname))
            path.symlink_to(os.path.relpath(f"/{target}", f"/{os.path.dirname(name)}"))
        elif entry.islnk():
            shutil.copy(tree / place_of(entry.linkname), path)
        else:
            path.write_bytes(data)
            path.chmod(0o755 if entry.mode & 0o100 else 0o644)


def add_own(tree: Path, libexec: Path) -> None:
    def copy(source: str | Path, target: str | Path) -> None:
        shutil.copyfile(source, target)
        os.chmod(target, 0o755 if os.access(source, os.X_OK) else 0o644)

    for name, target in LINKS.items():
        (tree / name).symlink_to(target)
    for top in OWN:
        for source in sorted([libexec / top, *(libexec / top).rglob("*")]):
            place = tree / "opt/cloche" / source.relative_to(libexec)
            if source.is_file() and "__pycache__" not in source.parts:
                place.parent.mkdir(parents=True, exist_ok=True)
                copy(source, place)


def run(command: list[str | Path], environment: dict[str, str]) -> None:
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        said = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise Failure(f"{os.path.basename(command[0])} failed: {said}", "see that the disk has 1 GB free")


def compile_python(tree: Path) -> None:
    """By the image's own Python, with no time or path of this machine's in the result."""
    libraries = tree / f"usr/lib/{platform.machine()}-linux-gnu"
    python: list[str | Path] = [
        next(libraries.glob("ld-linux-*")),
        "--library-path",
        libraries,
        tree / "usr/bin/python3",
    ]
    flags: list[str | Path] = [
        "-S",
        "-B",
        "-m",
        "compileall",
        "-q",
        "--invalidation-mode",
        "unchecked-hash",
        "-s",
        tree,
        "-p",
        "/",
    ]
    folders = [*sorted(tree.glob("usr/lib/python3.*")), tree / "opt/cloche/python"]
    run([*python, *flags, *folders], {"PYTHONHOME": f"{tree}/usr", "PYTHONHASHSEED": "0", "LC_ALL": "C"})


def find_mkfs() -> str:
    if found := shutil.which("mkfs.erofs", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"):
        return found
    raise Failure(
        "the vm engine's disks are made by mkfs.erofs, which was not found", "install it: apt install erofs-utils"
    )


def make_disk(tree: Path, disk: Path) -> None:
    """Not compressed, since an emulated processor would pay dearly for that."""
    run([find_mkfs(), "-T0", "-U", DISK_UUID, "--all-root", "-x", "-1", disk, tree], {})
    with open(disk, "rb") as written:
        os.fsync(written.fileno())
