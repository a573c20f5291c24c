"""rustfmt on the files, and clippy on the guest's crates: python -m tools.lint_rust [--fix] FILE...

Both run on the libraries of the toolchain that `make test-rust` installs.
"""

import json
import os
import platform
import sys
import tempfile

from tools.cache import ROOT, run
from tools.fetch import fetch

CRATE = ROOT / "guest/rust"


def main() -> None:
    is_fixing = sys.argv[1] == "--fix"
    manifests = list(ROOT.glob("build/test-cache/rust/v1/crates/*/toolchain.json"))
    if not manifests and is_fixing:
        print("-- leaving the Rust as it is, until `make test-rust` has installed its toolchain")
        return
    if not manifests:
        sys.exit("there is no Rust toolchain\nhint: run `make test-rust`")
    toolchain = json.loads(max(manifests, key=os.path.getmtime).read_text())

    def tool(name: str) -> list[str]:
        return [*toolchain["loader"], str(fetch(f"{name}-{platform.machine()}") / "usr/bin" / name)]

    files = sys.argv[2:] if is_fixing else ["--check", *sys.argv[1:]]
    run([*tool("rustfmt"), "--config-path", CRATE / "rustfmt.toml", *files])
    for root in [] if is_fixing else ["lib.rs", "pure.rs"]:
        with tempfile.TemporaryDirectory() as scratch:
            flags = ["--edition=2024", "--crate-type=rlib", "--emit=metadata", "--out-dir", scratch, "-Dwarnings"]
            run([*tool("clippy-driver"), *toolchain["rustc"][1:], *flags, CRATE / root], env={"RUSTC_VERSION": ""})


if __name__ == "__main__":
    main()
