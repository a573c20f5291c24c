"""Builds CPython for WASI as static libraries, with its standard library precompiled."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from tools import cpython_edits, cpython_native, toolchain
from tools.cache import JOBS, cached, run
from tools.cpython_native import LIBRARY, build_zlib, copy_library, precompile
from tools.fetch import fetch

PREFIX = "/usr"
WASM_FEATURES = ["-mnontrapping-fptoint", "-msign-ext"]
ARCHIVES = [
    "libpython3.13.a",
    "Modules/_decimal/libmpdec/libmpdec.a",
    "Modules/_hacl/libHacl_Hash_SHA2.a",
    "Modules/expat/libexpat.a",
]


def wasm_resources() -> Path:
    """clang's own headers, with its runtime for WebAssembly, which few systems have."""
    own = Path(run([toolchain.clang(), "-print-resource-dir"]).strip())
    builtins = next(fetch("wasm-builtins").rglob("*.a"))

    def make(folder: Path) -> None:
        (folder / "include").symlink_to(own / "include")
        (folder / "lib/wasm32-unknown-wasip1").mkdir(parents=True)
        (folder / "lib/wasm32-unknown-wasip1/libclang_rt.builtins.a").symlink_to(builtins)

    key = hashlib.sha256(f"{own} {builtins}".encode()).hexdigest()[:12]
    return cached(f"wasm-resources-{key}", "setting clang up for WebAssembly", make)


def wasm_compiler() -> list[str]:
    places = [f"--sysroot={fetch('wasi-libc') / 'usr'}", f"-resource-dir={wasm_resources()}"]
    return [toolchain.clang(), "--no-default-config", "--target=wasm32-wasip1", *places, *WASM_FEATURES]


def copy_source(source: Path) -> None:
    shutil.copytree(fetch("cpython"), source, ignore=shutil.ignore_patterns("Doc", "test"))
    for name, text in cpython_edits.edited(fetch("cpython")).items():
        (source / name).write_text(text)


def cross_compile(source: Path, folder: Path, native: Path) -> None:
    settings = build_zlib(wasm_compiler(), folder) | {
        "CONFIG_SITE": str(source / "Tools/wasm/config.site-wasm32-wasi"),
        "CC": " ".join(wasm_compiler()),
        "AR": toolchain.llvm("llvm-ar"),
        "OPT": "-DNDEBUG -O3",
        "CFLAGS_NODIST": f"{cpython_native.profile_flags('switch')} -msimd128",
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
        # WebAssembly may load from any address, which lets strings be hashed by SipHash as on Linux.
        "ac_cv_aligned_required=no",
        "ac_cv_working_tzset=yes",
    ]
    # By a relative path, so that ccache knows the files again.
    run([os.path.relpath(source / "configure", folder), *options], cwd=folder, env=settings)
    run(["make", "-j", JOBS, *ARCHIVES, "pybuilddir.txt"], cwd=folder)


def install(source: Path, build: Path, native: Path, folder: Path) -> None:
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
    inputs = Path(__file__).read_text() + cpython_edits.inputs() + repr([native.parts[-3], wasm_compiler()])

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            source, objects = Path(scratch, "cpython"), Path(scratch, "build")
            copy_source(source)
            objects.mkdir()
            cross_compile(source, objects, native)
            install(source, objects, native, folder)

    key = hashlib.sha256(inputs.encode()).hexdigest()[:12]
    return cached(f"cpython-wasi-{key}", "building CPython for WebAssembly (about three minutes)", make)
