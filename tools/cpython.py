"""Builds CPython for WASI as static libraries, with its standard library precompiled."""

import hashlib
import shutil
import tempfile
from pathlib import Path

from tools import cpython_native
from tools.cache import JOBS, cached, run
from tools.cpython_native import LIBRARY, build_zlib, copy_library, precompile
from tools.fetch import PINS, fetch

PREFIX = "/usr"
WASM_FEATURES = ["-mnontrapping-fptoint", "-msign-ext"]


def wasm_compiler() -> list[str]:
    return ["clang-19", "--target=wasm32-wasi", f"--sysroot={fetch('wasi-libc') / 'usr'}", *WASM_FEATURES]


def cross_compile(folder: Path, native: Path) -> None:
    source = fetch("cpython")
    settings = build_zlib(wasm_compiler(), folder) | {
        "CONFIG_SITE": str(source / "Tools/wasm/config.site-wasm32-wasi"),
        "CC": " ".join(wasm_compiler()),
        "AR": "llvm-ar-19",
        "OPT": f"-DNDEBUG -O3 -ffile-prefix-map={source}=cpython",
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
    copy_library(build, library)
    zones = fetch("tzdata") / "tzdata/zoneinfo"
    shutil.copytree(zones, folder / "root/share/zoneinfo", ignore=shutil.ignore_patterns("*.py"))
    precompile(native, library, "-d", f"{PREFIX}/{LIBRARY}")


def build() -> Path:
    """Return a folder with include/, lib/ and root/, which the guest sees as /usr."""
    native = cpython_native.build() / "bin/python3"
    inputs = Path(__file__).read_text() + repr([native.parts[-3], PINS["wasi-libc"]])

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            cross_compile(Path(scratch), native)
            install(Path(scratch), native, folder)

    key = hashlib.sha256(inputs.encode()).hexdigest()[:12]
    return cached(f"cpython-wasi-{key}", "building CPython for WebAssembly (about three minutes)", make)
