"""Builds CPython for WASI as static libraries, with its standard library precompiled."""

import hashlib
import shutil
import tempfile
from pathlib import Path

from tools.cache import JOBS, cached, run
from tools.fetch import PINS, fetch

PREFIX = "/usr"
LIBRARY = "lib/python3.13"
WASM_FEATURES = ["-mnontrapping-fptoint", "-msign-ext"]
ZLIB_SOURCES = ["adler32", "compress", "crc32", "deflate", "inffast", "inflate", "inftrees", "trees", "zutil"]
LEFT_OUT = ["test", "idlelib", "tkinter", "turtledemo", "turtle.py", "ensurepip", "venv", "pydoc_data", "__pycache__"]


def build_native(folder: Path, optimisation: str) -> None:
    """Build an interpreter for this machine, as `folder`/python."""
    options = ["--disable-test-modules", "--without-ensurepip", "--without-mimalloc", "--with-pkg-config=no"]
    run([fetch("cpython") / "configure", *options, "CC=clang-19", f"OPT=-DNDEBUG {optimisation}"], cwd=folder)
    run(["make", "-j", JOBS, "python", "sharedmods"], cwd=folder)


def wasm_compiler() -> list[str]:
    return ["clang-19", "--target=wasm32-wasi", f"--sysroot={fetch('wasi-libc') / 'usr'}", *WASM_FEATURES]


def build_zlib(folder: Path) -> None:
    sources = [fetch("zlib") / f"{name}.c" for name in ZLIB_SOURCES]
    run([*wasm_compiler(), "-O2", "-c", *sources], cwd=folder)
    run(["llvm-ar-19", "rcs", "libz.a", *(f"{name}.o" for name in ZLIB_SOURCES)], cwd=folder)


def cross_compile(folder: Path, native: Path) -> None:
    source = fetch("cpython")
    build_zlib(folder)
    settings = {
        "CONFIG_SITE": str(source / "Tools/wasm/config.site-wasm32-wasi"),
        "CC": " ".join(wasm_compiler()),
        "AR": "llvm-ar-19",
        "OPT": f"-DNDEBUG -O3 -ffile-prefix-map={source}=cpython",
        "ZLIB_CFLAGS": f"-I{fetch('zlib')}",
        "ZLIB_LIBS": f"{folder}/libz.a",
    }
    options = [
        "--host=wasm32-unknown-wasi",
        f"--build={run([source / 'config.guess']).strip()}",
        f"--with-build-python={native}",
        f"--prefix={PREFIX}",
        "--with-pymalloc",
        "--with-pkg-config=no",
        "--without-system-libmpdec",
        "--without-ensurepip",
        "--disable-test-modules",
    ]
    run([source / "configure", *options], cwd=folder, env=settings)
    run(["make", "-j", JOBS, "python.wasm", "pybuilddir.txt"], cwd=folder)


def install(build: Path, native: Path, folder: Path) -> None:
    source = fetch("cpython")
    shutil.copytree(source / "Include", folder / "include")
    shutil.copy(build / "pyconfig.h", folder / "include")
    (folder / "lib").mkdir()
    for archive in build.rglob("*.a"):
        shutil.copy(archive, folder / "lib")

    library = folder / "root" / LIBRARY
    shutil.copytree(source / "Lib", library, ignore=shutil.ignore_patterns(*LEFT_OUT))
    shutil.copy(next(build.glob("build/*/_sysconfigdata*.py")), library)
    zones = fetch("tzdata") / "tzdata/zoneinfo"
    shutil.copytree(zones, folder / "root/share/zoneinfo", ignore=shutil.ignore_patterns("*.py"))
    # The sources never change in the guest, so the bytecode need not be checked against them.
    flags = ["-q", "-j", JOBS, "--invalidation-mode", "unchecked-hash", "-d", f"{PREFIX}/{LIBRARY}"]
    run([native, "-m", "compileall", *flags, library])


def build() -> Path:
    """Return a folder with include/, lib/ and root/, which the guest sees as /usr."""
    inputs = Path(__file__).read_text() + repr([PINS[key] for key in ("cpython", "zlib", "wasi-libc", "tzdata")])
    bootstrap = cached(
        f"cpython-bootstrap-{PINS['cpython']['sha256'][:12]}",
        "building a CPython for this machine, which the next step needs (about a minute)",
        lambda folder: build_native(folder, "-O0"),
    )

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            cross_compile(Path(scratch), bootstrap / "python")
            install(Path(scratch), bootstrap / "python", folder)

    key = hashlib.sha256(inputs.encode()).hexdigest()[:12]
    return cached(f"cpython-wasi-{key}", "building CPython for WebAssembly (about three minutes)", make)
