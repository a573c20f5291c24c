"""Packs folders into the one file that a worker maps and shows its guests, read-only.

Usage: python3 -m tools.pack OUTPUT [FOLDER=GUEST_PATH ...]

A pack is the 32-bit length of its index, the index, and then each file's contents in order. For each file the
index has the 32-bit length of its path, the path without a leading slash, and its 64-bit size.
"""

import struct
import sys
from pathlib import Path


def write_pack(output: Path, folders: list[str]) -> None:
    files: dict[str, bytes] = {}
    for folder, _, guest_path in (mapping.rpartition("=") for mapping in folders):
        for path in sorted(Path(folder).rglob("*")):
            # Bytecode is kept only if it is the guest's own.
            if path.is_file() and (path.suffix != ".pyc" or path.name.endswith(".cpython-313.pyc")):
                files[f"{guest_path.strip('/')}/{path.relative_to(folder)}"] = path.read_bytes()
    index = b"".join(
        struct.pack("<I", len(name.encode())) + name.encode() + struct.pack("<Q", len(contents))
        for name, contents in files.items()
    )
    # By a rename, since running workers have the old file mapped.
    draft = output.with_suffix(".new")
    draft.write_bytes(b"".join([struct.pack("<I", len(index)), index, *files.values()]))
    draft.replace(output)


if __name__ == "__main__":
    write_pack(Path(sys.argv[1]), sys.argv[2:])
