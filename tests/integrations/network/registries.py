"""Packages for the site to serve. Each function gives paths, with their type and contents."""

import base64
import hashlib
import importlib.metadata
import io
import json
import random
import tarfile
import zipfile

from internet import FILES_NAME, NAME
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# More than the helper gathers, so that it is streamed.
BALLAST = random.Random(0).randbytes(3 << 20)
PURE = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
BINARY = "application/octet-stream"


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return packed.getvalue()


def project(name, version, files, host):
    wheel, file = zipped(files), f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
    link = f'<a href="https://{host}/open/{file}#sha256={hashlib.sha256(wheel).hexdigest()}">{file}</a>'
    return {f"/simple/{name}/": ("text/html", link.encode()), f"/open/{file}": (BINARY, wheel)}


def python_index():
    """`greeter` needs `words`, whose wheel is on another host, as PyPI's are."""
    pages = {}
    for name, source, needs, host in [
        ("greeter", "from words import HELLO", "Requires-Dist: words\n", NAME),
        ("words", "HELLO = 'hello from a wheel'", "", FILES_NAME),
    ]:
        files = {
            f"{name}.py": source,
            f"{name}.bin": BALLAST,
            f"{name}-1.0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}",
            f"{name}-1.0.dist-info/WHEEL": PURE,
        }
        record = f"{name}-1.0.dist-info/RECORD"
        pages |= project(name, "1.0", files | {record: "".join(f"{path},,\n" for path in [*files, record])}, host)
    return pages


def installed(names):
    """The packages of this suite's environment that have these names, and all that they need."""
    found, wanted = {}, list(names)
    for name in wanted:
        package = found[canonicalize_name(name)] = importlib.metadata.distribution(name)
        needs = [each for each in map(Requirement, package.requires or []) if not each.marker or each.marker.evaluate()]
        wanted += [each.name for each in needs if each.name not in wanted]
    return found


def unpacked_wheel(package):
    """It is tagged as pure whatever it holds."""
    kept = [file for file in package.files if file.suffix != ".pyc" and ".." not in file.parts]
    files = {str(file): file.read_binary() for file in kept}
    (info,) = {file.parts[0] for file in kept if file.parts[0].endswith(".dist-info")}
    return files | {f"{info}/WHEEL": PURE, f"{info}/RECORD": "".join(f"{path},,\n" for path in files)}


def pypi(*names):
    pages = {}
    for name, package in installed(names).items():
        pages |= project(name, package.version, unpacked_wheel(package), "files.pythonhosted.org")
    return pages


def npm_registry():
    manifest = {"name": "@acme/greeter", "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest).encode(), "index.js": b"exports.hello = 'hello from a tarball'"}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
        for name, contents in (files | {"ballast": BALLAST}).items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(contents)
            archive.addfile(entry, io.BytesIO(contents))
    path = "/npm/@acme/greeter/-/greeter-1.0.0.tgz"
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    version = manifest | {"dist": {"tarball": f"https://{NAME}{path}", "integrity": integrity}}
    listing = {"name": manifest["name"], "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return {"/npm/@acme/greeter": ("application/json", json.dumps(listing).encode()), path: (BINARY, packed.getvalue())}


def go_proxy():
    module, at = b"module example.com/greeter\n", "/go/example.com/greeter/@v/v1.0.0"
    files = {"go.mod": module, "greeter.go": "package greeter // hello from a module\n"}
    return {
        f"{at}.info": ("application/json", b'{"Version": "v1.0.0"}'),
        f"{at}.mod": ("text/plain", module),
        f"{at}.zip": (BINARY, zipped({f"example.com/greeter@v1.0.0/{name}": text for name, text in files.items()})),
    }
