"""Builds the wasm guest's version of CPython for Linux.

It is what a run moves to when the wasm engine falls short, since the user's own Python may be older than the guest's.
The build of the guest uses it too. It has the guest's modules and those of POSIX, and it needs only the C library.
"""

import hashlib
import platform
import shutil
import tempfile
from pathlib import Path

from tools import toolchain
from tools.cache import JOBS, cached, run
from tools.fetch import PINS, fetch
from tools.ship.tree import read_file, write_zip
from tools.sysroot import compiler_flags

LIBRARY = "lib/python3.13"
ZLIB_SOURCES = ["adler32", "compress", "crc32", "deflate", "inffast", "inflate", "inftrees", "trees", "zutil"]
LEFT_OUT = ["test", "idlelib", "tkinter", "turtledemo", "turtle.py", "ensurepip", "venv", "pydoc_data", "__pycache__"]
# Each would link a library of the building system's.
DISABLED_MODULES = "_bz2 _curses _curses_panel _dbm _gdbm _hashlib _lzma _sqlite3 _ssl _tkinter _uuid readline"
# hypot() has a new version in glibc 2.35, which would keep the packages from 2.34.
FIRST_GLIBC = {"x86_64": "2.2.5", "aarch64": "2.17"}
# What configure would find by running programs. For another processor it cannot, and assumes the worst.
FOUND_BY_RUNNING = """--with-computed-gotos ac_cv_aligned_required=no ac_cv_broken_mbstowcs=no ac_cv_broken_poll=no
    ac_cv_broken_sem_getvalue=no ac_cv_buggy_getaddrinfo=no ac_cv_file__dev_ptc=no ac_cv_file__dev_ptmx=yes
    ac_cv_have_chflags=no ac_cv_have_lchflags=no ac_cv_pthread_is_default=yes ac_cv_pthread_system_supported=yes
    ac_cv_working_tzset=yes"""


def build_zlib(compiler: list[str], folder: Path) -> dict[str, str]:
    """Return the settings that have CPython's configure use it."""
    run([*compiler, "-O2", "-c", *(fetch("zlib") / f"{name}.c" for name in ZLIB_SOURCES)], cwd=folder)
    run([toolchain.llvm("llvm-ar"), "rcs", "libz.a", *(f"{name}.o" for name in ZLIB_SOURCES)], cwd=folder)
    return {"ZLIB_CFLAGS": f"-I{fetch('zlib')}", "ZLIB_LIBS": f"{folder}/libz.a"}


def copy_library(build: Path, library: Path) -> None:
    shutil.copytree(fetch("cpython") / "Lib", library, ignore=shutil.ignore_patterns(*LEFT_OUT))
    shutil.copy(next(build.glob("build/*/_sysconfigdata*.py")), library)


def precompile(python: Path, library: Path, *flags: str) -> None:
    """The sources never change, so the bytecode need not be checked against them."""
    run([python, "-m", "compileall", "-q", "-j", JOBS, "--invalidation-mode", "unchecked-hash", *flags, library])


def compile_interpreter(folder: Path, machine: str) -> None:
    source = fetch("cpython")
    (folder / "Modules").mkdir()
    (folder / "Modules/Setup.local").write_text(f"*disabled*\n{DISABLED_MODULES}\n")
    versions = folder / "versions.h"
    versions.write_text(
        f'#ifndef __ASSEMBLER__\n__asm__(".symver hypot, hypot@GLIBC_{FIRST_GLIBC[machine]}");\n#endif\n'
    )
    compiler = [toolchain.clang(), *compiler_flags(machine)]
    settings = build_zlib(compiler, folder) | {
        "CC": " ".join(compiler),
        "AR": toolchain.llvm("llvm-ar"),
        "READELF": "true",
        "CFLAGS_NODIST": f"-include {versions}",
        "OPT": f"-DNDEBUG -O3 -fstack-protector-strong -ffile-prefix-map={source}=cpython",
        # A template of the process engine needs ctypes.
        "LIBFFI_LIBS": "-l:libffi.a",
        "LDFLAGS": "-s -fuse-ld=lld",
        "MODULE_BUILDTYPE": "static",
    }
    options = ["--without-mimalloc", "--with-pkg-config=no", "--without-system-libmpdec", "--disable-test-modules"]
    if machine != platform.machine():
        options += [f"--host={machine}-linux-gnu", f"--build={platform.machine()}-linux-gnu"]
        options += [f"--with-build-python={build() / 'bin/python3'}", *FOUND_BY_RUNNING.split()]
    run([source / "configure", *options, "--without-ensurepip"], cwd=folder, env=settings)
    run(["make", "-j", JOBS, "python", "pybuilddir.txt"], cwd=folder)


def install(build: Path, python: Path, folder: Path) -> None:
    """The library is one zip file, with the guest's time zones for a host that has none."""
    library = build / "library"
    copy_library(build, library)
    shutil.copytree(fetch("tzdata") / "tzdata", library / "tzdata")
    precompile(python, library, "-b", "-d", LIBRARY)
    files = sorted(path for path in library.rglob("*") if path.is_file())
    (folder / "bin").mkdir()
    shutil.copy(build / "python", folder / "bin/python3")
    # Python finds its installation by this folder, and a package cannot hold an empty one.
    (folder / LIBRARY / "lib-dynload").mkdir(parents=True)
    (folder / LIBRARY / "lib-dynload/README").write_text("Every module is built in.\n")
    write_zip(folder / "lib/python313.zip", {path.relative_to(library).as_posix(): read_file(path) for path in files})


def build(machine: str = platform.machine()) -> Path:
    """Return an installation, which can be moved: bin/python3 and lib/."""

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            compile_interpreter(Path(scratch), machine)
            python = Path(scratch, "python") if machine == platform.machine() else build() / "bin/python3"
            install(Path(scratch), python, folder)

    pins = [PINS[key] for key in ("cpython", "zlib", "tzdata")]
    key = hashlib.sha256(repr([Path(__file__).read_text(), pins, compiler_flags(machine)]).encode()).hexdigest()[:12]
    return cached(f"cpython-native-{key}", f"building CPython for {machine} (about two minutes)", make)
