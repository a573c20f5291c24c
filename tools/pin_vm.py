"""Rewrites the vm engine's debian.lock from apt's list of Debian 12's main archive: python -m tools.pin_vm."""

import re
import time

from tools.cache import ROOT, run

LOCK = ROOT / "src/engine/vm/builder/debian.lock"
WANTED = [
    "python3",
    "bash",
    "dash",
    "coreutils",
    "debianutils",
    "diffutils",
    "findutils",
    "grep",
    "gzip",
    "jq",
    "libstdc++6",
    "mawk",
    "media-types",
    "sed",
    "tar",
    "tzdata",
    "libc-bin",
    "less",
    "procps",
    "ncurses-base",
    "ncurses-bin",
]
# These serve only to install the others.
SKIPPED = {"dpkg", "debconf", "base-files", "install-info", "perl-base", "awk", "init-system-helpers"}


def read_index() -> dict[str, dict[str, str]]:
    query = ["Identifier: Packages", "Label: Debian", "Release: bookworm", "Component: main", "Architecture: amd64"]
    index = run(["apt-get", "indextargets", "--format", "$(FILENAME)", *query]).split()[0]
    stanzas = run(["/usr/lib/apt/apt-helper", "cat-file", index]).strip().split("\n\n")
    packages = (dict(re.findall(r"^([\w-]+): (.*)$", stanza, re.MULTILINE)) for stanza in stanzas)
    return {package["Package"]: package for package in packages}


def needs_of(package: dict[str, str]) -> list[str]:
    """Of alternatives, the first."""
    needs = f"{package.get('Pre-Depends', '')},{package.get('Depends', '')}".split(",")
    return [re.split(r"[ :(]", need.strip())[0] for need in needs if need.strip()]


def main() -> None:
    index = read_index()
    names = list(WANTED)
    for name in names:
        names.extend(need for need in needs_of(index[name]) if need not in names and need not in SKIPPED)
    pinned = [index[name] for name in [*needs_of(index["linux-image-cloud-amd64"]), *sorted(set(names))]]
    head = "# The vm engine's image: when the archive had it, then each package. tools/pin_vm.py writes this."
    rows = [f"{package['SHA256']} {package['Filename']}" for package in pinned]
    LOCK.write_text("\n".join([head, time.strftime("%Y%m%dT000000Z", time.gmtime()), *rows, ""]))


if __name__ == "__main__":
    main()
