"""Fetches the archives of deps.lock from the machine's own mirrors, and unpacks them. It needs only Python."""

import base64
import contextlib
import hashlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
import tomllib
import urllib.request
import zipfile
from collections.abc import Iterator
from pathlib import Path

from src.engine.vm.builder import debian
from src.engine.vm.builder.progress import Failure
from tools.cache import ROOT, cached, run

CRATES_INDEX = "https://index.crates.io"
# Debian's archive had each of its files in deps.lock then.
MOMENT = "20261231T000000Z"

Pin = dict[str, str]
PINS: dict[str, Pin] = tomllib.loads((ROOT / "deps.lock").read_text())


def from_pypi(pin: Pin, scratch: Path) -> Path:
    wanted = ["--only-binary", ":all:", "--platform", pin["platform"], f"{pin['name']}=={pin['version']}"]
    run([sys.executable, "-m", "pip", "download", "--no-deps", "--dest", scratch, *wanted])
    return next(scratch.glob("*.whl"))


def crates_index() -> str:
    """The sparse registry that cargo's configuration puts in the place of crates.io, if any."""
    settings = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo", "config.toml")
    cargo = tomllib.loads(settings.read_text()) if settings.exists() else {}
    name = cargo.get("source", {}).get("crates-io", {}).get("replace-with")
    mirror = cargo.get("source", {}).get(name, {}).get("registry") or cargo.get("registries", {}).get(name, {}).get(
        "index", ""
    )
    return str(mirror).removeprefix("sparse+").rstrip("/") if mirror.startswith("sparse+") else CRATES_INDEX


def from_crates(pin: Pin, scratch: Path) -> Path:
    name, archive = pin["name"], scratch / f"{pin['name']}.crate"
    with urllib.request.urlopen(f"{crates_index()}/config.json", timeout=60) as response:
        pattern = json.load(response)["dl"]
    prefix = f"{name[:2]}/{name[2:4]}"
    fields = {"crate": name, "version": pin["version"], "prefix": prefix, "lowerprefix": prefix.lower()}
    pattern = pattern if "{" in pattern else pattern + "/{crate}/{version}/download"
    with urllib.request.urlopen(
        pattern.format_map(fields | {"sha256-checksum": pin["sha256"]}), timeout=60
    ) as response:
        archive.write_bytes(response.read())
    return archive


def from_debian(pin: Pin, scratch: Path) -> Path:
    debian.fetch(debian.Pin(pin["sha256"], pin["name"]), MOMENT, scratch, scratch)
    return (scratch / pin["sha256"]).rename(scratch / Path(pin["name"]).name)


def unpack(archive: Path, folder: Path) -> None:
    """Its SHA-256 is the pinned one, so its names are trusted."""
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            wheel.extractall(folder)
        return
    is_package = archive.suffix == ".deb"
    with debian.open_files(archive.read_bytes()) if is_package else tarfile.open(archive) as files:
        files.extraction_filter = lambda entry, _: entry
        for entry in files:
            # A source archive has one folder at its top, and a package has a dot there.
            entry.name = entry.name.partition("/")[2]
            entry.linkname = entry.linkname.partition("/")[2] if entry.islnk() else entry.linkname
            entry.uid, entry.gid, entry.uname, entry.gname = os.getuid(), os.getgid(), "", ""
            if entry.name:
                files.extract(entry, folder)


@contextlib.contextmanager
def reporting_failure() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        sys.exit("\nhint: ".join(failure.args))


def fetch(key: str) -> Path:
    """Return the folder that holds the checked and unpacked dependency."""
    pin = PINS[key]
    download = {"pypi": from_pypi, "crates": from_crates, "debian": from_debian}[pin["registry"]]

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch, reporting_failure():
            try:
                archive = download(pin, Path(scratch))
            except OSError as error:
                sys.exit(f"cannot fetch {pin['name']}: {error}\nhint: check the network, and cargo's mirror")
            found = hashlib.sha256(archive.read_bytes()).hexdigest()
            if found != pin["sha256"]:
                shutil.rmtree(folder)
                sys.exit(f"{archive.name} has the SHA-256 {found}, but deps.lock pins {pin['sha256']}")
            unpack(archive, folder)

    return cached(f"{key}-{pin['sha256'][:12]}", f"fetching {key} {pin['version']}", make)


def fetch_from_npm(name: str) -> Path:
    """The same for a package of package-lock.json, since npm installs only those for this processor."""
    pin = json.loads((ROOT / "package-lock.json").read_text())["packages"][f"node_modules/{name}"]

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            run(["npm", "pack", "--pack-destination", scratch, f"{name}@{pin['version']}"], cwd=ROOT)
            archive = next(Path(scratch).glob("*.tgz"))
            found = f"sha512-{base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode()}"
            if found != pin["integrity"]:
                sys.exit(f"{archive.name} has the digest {found}, but package-lock.json pins {pin['integrity']}")
            unpack(archive, folder)

    return cached(f"{name.lstrip('@').replace('/', '-')}-{pin['version']}", f"fetching {name} {pin['version']}", make)
