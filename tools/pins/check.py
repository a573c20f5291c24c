"""Finds every pin in the files that git tracks, and says which have a newer release."""

import json
import re
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from src.engine.vm.builder.debian import read_lock
from tools.cache import ROOT, run
from tools.pins.debian_index import ARCHITECTURES, read_index
from tools.pins.debian_locks import LOCKS
from tools.pins.releases import newer, releases


class Pinned(NamedTuple):
    registry: str
    name: str
    version: str
    # Another package asks for it, and so chooses its series.
    is_indirect: bool = False


def pins_in(path: Path) -> Iterator[Pinned]:
    if path.name == "deps.lock":
        yield from (
            Pinned(pin["registry"], pin["name"], pin["version"]) for pin in tomllib.loads(path.read_text()).values()
        )
    elif path.name == "Cargo.lock":
        own, packages = path.with_name("Cargo.toml"), tomllib.loads(path.read_text())["package"]
        asked = tomllib.loads(own.read_text())["dependencies"]
        yield from (
            Pinned("crates", p["name"], p["version"], p["name"] not in asked) for p in packages if "source" in p
        )
    elif path.name == "package-lock.json":
        packages = json.loads(path.read_text())["packages"]
        asked = packages[""].get("dependencies", {}) | packages[""].get("devDependencies", {})
        for folder, package in packages.items():
            if "integrity" in package:
                name = package.get("name") or folder.rpartition("node_modules/")[2]
                yield Pinned("npm", name, package["version"], folder.removeprefix("node_modules/") not in asked)
    elif path.match("*requirements*.txt"):
        found = re.findall(r"^([\w.-]+)(?:\[.*\])?==([^\s;]+)", path.read_text(), re.MULTILINE)
        yield from (Pinned("pypi", name, version) for name, version in found)


def news_of_debian_file(pin: Pinned) -> str | None:
    """A package or a source archive of Debian 13, by its path in the archive."""
    source, file = pin.name.split("/")[-2:]
    name, _, rest = file.partition("_")
    index = read_index("trixie", "arm64" if rest.endswith("_arm64.deb") else "amd64")
    if file.endswith(".deb"):
        now = index[name]["Filename"].rpartition("/")[2]
        return None if now == file else f"{file}: {index[name]['Version']}"
    built = next(one for one in index.values() if one.get("Source", one["Package"]).split()[0] == source)
    upstream = built["Version"].rpartition(":")[2].rpartition("-")[0]
    return None if rest.startswith(f"{upstream}.orig") else f"{file}: {built['Version']}"


def news_of(pin: Pinned) -> str | None:
    try:
        own, later = newer(pin.version, releases(pin.registry, pin.name))
    except OSError as error:
        return f"{pin.name} {pin.version}: cannot be checked: {error}"
    found = [version for version in (own, None if pin.is_indirect else later) if version]
    return f"{pin.name} {pin.version}: {', '.join(found)}" if found else None


def news_in(path: Path) -> list[str]:
    for lock in LOCKS:
        if path.stem in ARCHITECTURES and path == lock.path(path.stem):
            pinned = read_lock(path)[1]
            return [f"{pin.name}: {Path(pin.path).name}" for pin in lock.newest(path.stem) if pin not in pinned]
    pins = sorted(set(pins_in(path)))
    with ThreadPoolExecutor(8) as pool:
        news = list(pool.map(news_of, [pin for pin in pins if pin.registry != "debian"]))
    news += [news_of_debian_file(pin) for pin in pins if pin.registry == "debian"]
    return [line for line in news if line]


def check(names: list[str]) -> bool:
    """Whether every pin is the newest. With no names, it reads every file."""
    is_current = True
    for name in names or run(["git", "ls-files"], cwd=ROOT).splitlines():
        if news := news_in(ROOT / name):
            print(name, *news, sep="\n  ", flush=True)
            is_current = False
    return is_current
