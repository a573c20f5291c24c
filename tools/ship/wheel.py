"""Writes the wheel. The SDK's binding keeps to Python's stable ABI, so one wheel serves 3.10 and all that is later."""

import base64
import csv
import hashlib
import io
from collections.abc import Iterator
from pathlib import Path

from tools.ship import native
from tools.ship.project import BUILD, PROJECT, ROOT, VERSION
from tools.ship.tree import File, Tree, beneath, read_file, read_folder, write_zip

NAME = f"{PROJECT['name']}-{VERSION}"
INFO = f"{NAME}.dist-info"
SDK_SOURCE = ROOT / "sdk/python/cloche"


def extras() -> Iterator[tuple[str, str]]:
    for extra, requirements in PROJECT["optional-dependencies"].items():
        yield "Provides-Extra", extra
        for requirement in requirements:
            wanted, _, marker = map(str.strip, requirement.partition(";"))
            condition = f"({marker}) and " if marker else ""
            yield "Requires-Dist", f'{wanted}; {condition}extra == "{extra}"'


def entry_points() -> File:
    lines = []
    for group, points in PROJECT["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items()), ""]
    return File("\n".join(lines).encode())


def metadata(licenses: Tree) -> File:
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", PROJECT["name"]),
        ("Version", VERSION),
        ("Summary", PROJECT["description"]),
        ("Requires-Python", PROJECT["requires-python"]),
        *(("Classifier", classifier) for classifier in PROJECT["classifiers"]),
        *(("License-File", name) for name in licenses),
        *extras(),
        ("Description-Content-Type", "text/markdown"),
    ]
    head = "".join(f"{name}: {value}\n" for name, value in fields)
    return File(f"{head}\n".encode() + (ROOT / PROJECT["readme"]).read_bytes())


def own_licenses() -> Tree:
    return {name: read_file(ROOT / name) for name in ("LICENSE", "NOTICE.md")}


def record(tree: Tree) -> File:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, file in tree.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(file.contents).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(file.contents)])
    rows.writerow([f"{INFO}/RECORD", "", ""])
    return File(text.getvalue().encode())


def write(folder: Path, contents: Tree, licenses: Tree, tag: str) -> Path:
    is_pure = str(tag.endswith("-any")).lower()
    info = beneath("licenses", licenses) | {
        "METADATA": metadata(own_licenses()),
        "WHEEL": File(f"Wheel-Version: 1.0\nGenerator: cloche\nRoot-Is-Purelib: {is_pure}\nTag: {tag}\n".encode()),
        "entry_points.txt": entry_points(),
    }
    tree = dict(sorted(contents.items())) | beneath(INFO, info)
    path = folder / f"{NAME}-{tag}.whl"
    write_zip(path, tree | {f"{INFO}/RECORD": record(tree)})
    return path


def write_pure(folder: Path) -> Path:
    return write(folder, beneath("cloche", read_folder(SDK_SOURCE)), own_licenses(), "py3-none-any")


def write_native(folder: Path, bundle: Tree) -> Path:
    sdk = native.stripped(read_folder(BUILD / "sdk/python/cloche"))
    # Not an entry point, which would start a Python for every command.
    scripts = native.stripped({"cloche": read_file(BUILD / "ship/launcher")})
    contents = beneath("cloche", sdk | beneath("_bundle", bundle)) | beneath(f"{NAME}.data/scripts", scripts)
    return write(folder, contents, native.notices(), f"cp310-abi3-{native.platform_tag(contents)}")
