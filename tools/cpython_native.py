"""Builds the wasm guest's version of CPython for Linux.

It is what a run moves to when the wasm engine falls short or is too slow, since the user's own Python may be older than
the guest's. The build of the guest uses it too. It needs only the C library to start. Both are optimised by a profile,
which a third, instrumented build takes as it runs tools/training.txt.
"""

import hashlib
import os
import platform
import shutil
import tempfile
from pathlib import Path
from typing import Literal

from tools import toolchain
from tools.cache import JOBS, ROOT, cached, run
from tools.fetch import PINS, fetch
from tools.ship.tree import read_file, write_zip
from tools.sysroot import compiler_flags

LIBRARY = "lib/python3.13"
TRAINING = ROOT / "tools/training.txt"
# The profile then says where calls through pointers go. The usual target is called directly, and can be inlined.
CALL_TARGETS = "-mllvm -enable-value-profiling"
ZLIB_SOURCES = ["adler32", "compress", "crc32", "deflate", "inffast", "inflate", "inftrees", "trees", "zutil"]
LEFT_OUT = ["test", "idlelib", "tkinter", "turtledemo", "turtle.py", "ensurepip", "venv", "pydoc_data", "__pycache__"]
# Code that needs one of these is given the user's own Python.
DISABLED_MODULES = "_curses _curses_panel _dbm _gdbm _sqlite3 _tkinter _uuid readline"
# Other standard modules use these unseen, as tarfile and urllib do. They load the system's libraries.
SHARED_MODULES = """_bz2 _bz2module.c -lbz2
_hashlib _hashopenssl.c -lcrypto
_lzma _lzmamodule.c -llzma
_ssl _ssl.c -lssl -lcrypto"""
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


def configure(folder: Path, machine: str, optimising: str, compiling: str, linking: str) -> None:
    source = fetch("cpython")
    (folder / "Modules").mkdir()
    (folder / "Modules/Setup.local").write_text(f"*shared*\n{SHARED_MODULES}\n*disabled*\n{DISABLED_MODULES}\n")
    versions = folder / "versions.h"
    versions.write_text(
        f'#ifndef __ASSEMBLER__\n__asm__(".symver hypot, hypot@GLIBC_{FIRST_GLIBC[machine]}");\n#endif\n'
    )
    compiler = [toolchain.clang(), *compiler_flags(machine)]
    settings = build_zlib(compiler, folder) | {
        "CC": " ".join(compiler),
        "AR": toolchain.llvm("llvm-ar"),
        "READELF": "true",
        "CFLAGS_NODIST": f"-include {versions} {compiling}",
        "OPT": f"-DNDEBUG {optimising} -fstack-protector-strong -ffile-prefix-map={source}=cpython",
        # A template of the process engine needs ctypes.
        "LIBFFI_LIBS": "-l:libffi.a",
        "LDFLAGS": f"-s -fuse-ld=lld {linking}",
        "MODULE_BUILDTYPE": "static",
    }
    options = ["--without-mimalloc", "--with-pkg-config=no", "--without-system-libmpdec", "--disable-test-modules"]
    if machine != platform.machine():
        options += [f"--host={machine}-linux-gnu", f"--build={platform.machine()}-linux-gnu"]
        options += [f"--with-build-python={build() / 'bin/python3'}", *FOUND_BY_RUNNING.split()]
    run([source / "configure", *options, "--without-ensurepip"], cwd=folder, env=settings)


def cache_key(machine: str) -> str:
    pins = [PINS[key] for key in ("cpython", "zlib", "tzdata")]
    texts = [path.read_text() for path in (Path(__file__), TRAINING)]
    return hashlib.sha256(repr([texts, pins, compiler_flags(machine), toolchain.clang()]).encode()).hexdigest()[:12]


def take_profiles(folder: Path) -> None:
    """They count branches of the C source, so they hold for any processor. Only the interpreter's loop differs."""
    with tempfile.TemporaryDirectory() as scratch:
        counting = f"-fprofile-instr-generate {CALL_TARGETS} -mllvm -vp-counters-per-site=16"
        configure(Path(scratch), platform.machine(), "-O0", counting, "-fprofile-instr-generate")
        for name, has_gotos in {"gotos": 1, "switch": 0}.items():
            Path(scratch, "Python/ceval.o").unlink(missing_ok=True)
            targets = ["python", "pybuilddir.txt", f"EXTRA_CFLAGS=-DUSE_COMPUTED_GOTOS={has_gotos}"]
            run(["make", "-j", JOBS, *targets], cwd=Path(scratch), env={"LLVM_PROFILE_FILE": os.devnull})
            counts = f"{scratch}/{name}.profraw"
            run([f"{scratch}/python", "-BsS", TRAINING], env={"LLVM_PROFILE_FILE": counts, "PYTHONHASHSEED": "0"})
            # Sparse, or else what the training never calls would be compiled for size.
            run([toolchain.llvm("llvm-profdata"), "merge", "--sparse", "-o", folder / name, counts])


def profile_flags(dispatch: Literal["gotos", "switch"]) -> str:
    """For a build whose interpreter goes from one instruction to the next in that way."""
    folder = cached(f"cpython-profile-{cache_key(platform.machine())}", "profiling CPython", take_profiles)
    return f"-flto=thin -fprofile-instr-use={folder / dispatch} {CALL_TARGETS} -w"


def compile_interpreter(folder: Path, machine: str) -> None:
    # The two programs that freeze modules only help with the build, and are linked quickly.
    configure(folder, machine, "-O3", profile_flags("gotos"), "-Wl,--lto-O0,--lto-CGO0")
    run(["make", "-j", JOBS, "Python/frozen.o"], cwd=folder)
    # Without the last two, clang 19 merges the jumps that end the interpreter's instructions into one.
    linking = "-Wl,--lto-O3,--lto-CGO3,-mllvm,-tail-dup-pred-size=1000,-mllvm,-tail-dup-succ-size=1000"
    run(["make", "-j", JOBS, "python", "sharedmods", f"LDFLAGS_NODIST={linking}"], cwd=folder)


def install(build: Path, python: Path, folder: Path) -> None:
    """The library is one zip file, with the guest's time zones for a host that has none."""
    library = build / "library"
    copy_library(build, library)
    shutil.copytree(fetch("tzdata") / "tzdata", library / "tzdata")
    precompile(python, library, "-b", "-d", LIBRARY)
    files = sorted(path for path in library.rglob("*") if path.is_file())
    (folder / "bin").mkdir()
    shutil.copy(build / "python", folder / "bin/python3")
    (folder / LIBRARY / "lib-dynload").mkdir(parents=True)
    for module in build.glob("Modules/*.so"):
        shutil.copy(module, folder / LIBRARY / "lib-dynload")
    write_zip(folder / "lib/python313.zip", {path.relative_to(library).as_posix(): read_file(path) for path in files})


def build(machine: str = platform.machine()) -> Path:
    """Return an installation, which can be moved: bin/python3 and lib/."""

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            compile_interpreter(Path(scratch), machine)
            python = Path(scratch, "python") if machine == platform.machine() else build() / "bin/python3"
            install(Path(scratch), python, folder)

    return cached(f"cpython-native-{cache_key(machine)}", f"building CPython for {machine} (about three minutes)", make)
