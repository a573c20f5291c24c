"""The locks of Debian's packages, one for each processor: what each is for, and what it should hold now."""

import time
from pathlib import Path
from typing import NamedTuple

from src.engine.vm.builder.debian import Pin, read_lock
from tools.cache import ROOT
from tools.pins.debian_index import ARCHITECTURES, needs_of, read_index


class Lock(NamedTuple):
    title: str
    folder: str
    suite: str
    wanted: str
    # What is left out of the packages that those need. With None, all of them are.
    skipped: str | None
    has_kernel: bool = False

    def path(self, machine: str) -> Path:
        return ROOT / self.folder / f"{machine}.lock"

    def newest(self, machine: str) -> list[Pin]:
        index = read_index(self.suite, ARCHITECTURES[machine])
        names = self.wanted.split()
        if self.skipped is not None:
            for name in names:
                names.extend(need for need in needs_of(index[name]) if need not in names + self.skipped.split())
        kernel = needs_of(index[f"linux-image-cloud-{ARCHITECTURES[machine]}"]) if self.has_kernel else []
        return [Pin(index[name]["SHA256"], index[name]["Filename"]) for name in [*kernel, *sorted(set(names))]]


LOCKS = [
    Lock(
        "The vm engine's image",
        "src/engine/vm/builder",
        "bookworm",
        """bash coreutils dash debianutils diffutils findutils grep gzip jq less libc-bin libstdc++6 mawk media-types
        ncurses-base ncurses-bin procps python3 sed tar tzdata""",
        # These serve only to install the others.
        "awk base-files debconf dpkg init-system-helpers install-info perl-base",
        has_kernel=True,
    ),
    Lock(
        "The Rust toolchain",
        "src/source/rust_installer",
        "trixie",
        "libstd-rust-1.85 libstd-rust-dev-wasm32 lld-19 rustc",
        # These serve only to compile for the host, or hold only documents.
        "binutils gcc gcc-14-base libc-dev libstd-rust-dev",
    ),
    Lock(
        "The headers and libraries that Cloche is built against",
        "tools/sysroot",
        "bookworm",
        """libbz2-1.0 libbz2-dev libc6 libc6-dev libcmocka-dev libcmocka0 libcrypt-dev libevent-dev libffi-dev
        libfido2-dev libgcc-12-dev libgcc-s1 liblzma-dev liblzma5 libpython3.11-dev libseccomp-dev libsodium-dev
        libsqlite3-dev libssl-dev libssl3 libstdc++-12-dev libstdc++6 linux-libc-dev zlib1g zlib1g-dev""",
        None,
    ),
]


def renew() -> None:
    for lock in LOCKS:
        for machine in ARCHITECTURES:
            path, pins = lock.path(machine), lock.newest(machine)
            if path.exists() and read_lock(path)[1] == pins:
                continue
            head = f"# {lock.title}: when the archive had it, then each package. `make renew-pins` writes this."
            moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            path.write_text("\n".join([head, moment, *map(" ".join, pins), ""]))
            print(f"-- renewed {path.relative_to(ROOT)}")
