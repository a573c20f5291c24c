"""Fetches the archives of deps.lock through the machine's own package clients, and unpacks them."""

import hashlib
import os
import shutil
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

from tools.cache import ROOT, cached, run

Pin = dict[str, str]
PINS: dict[str, Pin] = tomllib.loads((ROOT / "deps.lock").read_text())


def from_pypi(pin: Pin, scratch: Path) -> Path:
    wanted = ["--only-binary", ":all:", "--platform", pin["platform"], f"{pin['name']}=={pin['version']}"]
    run([sys.executable, "-m", "pip", "download", "--no-deps", "--dest", scratch, *wanted])
    return next(scratch.glob("*.whl"))


def from_crates(pin: Pin, scratch: Path) -> Path:
    # `cargo info` downloads the one crate, where `cargo fetch` would bring all that it depends on.
    run(["cargo", "info", f"{pin['name']}@{pin['version']}"], cwd=scratch)
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    return next(home.glob(f"registry/cache/*/{pin['name']}-{pin['version']}.crate"))


def debian_mirror() -> str:
    """The Debian archive that apt is set up to use, unless DEBIAN_MIRROR names one."""
    if mirror := os.environ.get("DEBIAN_MIRROR"):
        return mirror.rstrip("/")
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    if mirrors := run(query).split():
        return mirrors[0].rstrip("/")
    sys.exit("apt knows no Debian archive\nhint: run `apt-get update`, or set DEBIAN_MIRROR to an archive's URL")


def from_debian(pin: Pin, scratch: Path) -> Path:
    archive = scratch / Path(pin["name"]).name
    address = f"{debian_mirror()}/{pin['name']}"
    run(["/usr/lib/apt/apt-helper", "-o", "Acquire::Retries=3", "download-file", address, archive])
    return archive


def unpack(archive: Path, folder: Path) -> None:
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            wheel.extractall(folder)
    elif archive.suffix == ".deb":
        run(["dpkg-deb", "--extract", archive, folder])
    else:
        run(["tar", "--extract", "--no-same-owner", "--strip-components=1", "--file", archive, "-C", folder])


def fetch(key: str) -> Path:
    """Return the folder that holds the checked and unpacked dependency."""
    pin = PINS[key]
    download = {"pypi": from_pypi, "crates": from_crates, "debian": from_debian}[pin["registry"]]

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            archive = download(pin, Path(scratch))
            found = hashlib.sha256(archive.read_bytes()).hexdigest()
            if found != pin["sha256"]:
                shutil.rmtree(folder)
                sys.exit(f"{archive.name} has the SHA-256 {found}, but deps.lock pins {pin['sha256']}")
            unpack(archive, folder)

    return cached(f"{key}-{pin['sha256'][:12]}", f"fetching {key} {pin['version']}", make)
