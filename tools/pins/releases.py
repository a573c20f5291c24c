"""The releases that PyPI, npm and crates.io have, asked of the machine's own mirrors."""

import functools
import json
import os
import re
import sys
import urllib.request

from tools.cache import run
from tools.fetch import crates_index


def get(address: str, kind: str) -> str:
    with urllib.request.urlopen(urllib.request.Request(address, headers={"Accept": kind}), timeout=60) as response:
        return str(response.read().decode())


@functools.cache
def pypi_index() -> str:
    named = re.findall(r"index-url='(.*)'", run([sys.executable, "-m", "pip", "config", "list"]))
    return str(os.environ.get("PIP_INDEX_URL") or [*named, "https://pypi.org/simple"][0]).rstrip("/")


@functools.cache
def npm_registry() -> str:
    return run(["npm", "config", "get", "registry"]).split()[-1].rstrip("/")


def of_pypi(name: str) -> list[str]:
    """From the names of its files, since a mirror need only serve the plain page."""
    page = get(f"{pypi_index()}/{re.sub(r'[-_.]+', '-', name).lower()}/", "text/html")
    files = [text for tag, text in re.findall(r"<a ([^>]*href=.*?)>([^<>]*)</a>", page) if "data-yanked" not in tag]
    return [text.strip()[len(name) + 1 :].removesuffix(".tar.gz").partition("-")[0] for text in files]


def of_npm(name: str) -> list[str]:
    listed = json.loads(get(f"{npm_registry()}/{name}", "application/vnd.npm.install-v1+json"))["versions"]
    return [version for version, package in listed.items() if not package.get("deprecated")]


def of_crates(name: str) -> list[str]:
    folder = {1: "1", 2: "2", 3: f"3/{name[0]}"}.get(len(name), f"{name[:2]}/{name[2:4]}")
    listed = map(json.loads, get(f"{crates_index()}/{folder}/{name}".lower(), "text/plain").splitlines())
    return [release["vers"] for release in listed if not release["yanked"]]


@functools.cache
def releases(registry: str, name: str) -> list[str]:
    return {"pypi": of_pypi, "npm": of_npm, "crates": of_crates}[registry](name)


def numbers_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", re.split(r"[^\d.]", version)[0])))


def series_of(version: str) -> tuple[int, ...]:
    """What its compatible releases begin with."""
    numbers = numbers_of(version)
    return numbers[: 1 if numbers[0] else 2]


def newer(version: str, known: list[str]) -> tuple[str | None, str | None]:
    """The newest of its own series, and the newest of any later one. A pre-release is neither."""
    later = [one for one in known if re.fullmatch(r"[\d.]+(\+.*)?", one) and numbers_of(one) > numbers_of(version)]
    own = [one for one in later if series_of(one) == series_of(version)]
    return max(own, key=numbers_of, default=None), max(set(later) - set(own), key=numbers_of, default=None)
