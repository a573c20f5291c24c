"""Rewrites the Rust toolchain's locks from the lists of Debian 13's main archive: python -m tools.pin_rust."""

import lzma
import re
import tempfile
import time
from pathlib import Path

from tools.cache import ROOT
from tools.fetch import from_debian
from tools.pin_vm import needs_of

LOCKS = ROOT / "src/source/rust_installer"
WANTED = ["rustc", "libstd-rust-1.85", "libstd-rust-dev-wasm32", "lld-19"]
# These serve only to compile for the host, or hold only documents.
SKIPPED = {"libstd-rust-dev", "gcc", "libc-dev", "binutils", "gcc-14-base"}


def read_index(architecture: str) -> dict[str, dict[str, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        index = from_debian({"name": f"dists/trixie/main/binary-{architecture}/Packages.xz"}, Path(scratch))
        stanzas = lzma.decompress(index.read_bytes()).decode().strip().split("\n\n")
    packages = (dict(re.findall(r"^([\w-]+): (.*)$", stanza, re.MULTILINE)) for stanza in stanzas)
    return {package["Package"]: package for package in packages}


def main() -> None:
    for machine, architecture in ("x86_64", "amd64"), ("aarch64", "arm64"):
        index = read_index(architecture)
        names = list(WANTED)
        for name in names:
            names.extend(need for need in needs_of(index[name]) if need not in names and need not in SKIPPED)
        head = "# The Rust toolchain: when the archive had it, then each package. tools/pin_rust.py writes this."
        rows = [f"{index[name]['SHA256']} {index[name]['Filename']}" for name in sorted(names)]
        moment = time.strftime("%Y%m%dT000000Z", time.gmtime())
        (LOCKS / f"{machine}.lock").write_text("\n".join([head, moment, *rows, ""]))


if __name__ == "__main__":
    main()
