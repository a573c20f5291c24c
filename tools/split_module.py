"""Splits a WebAssembly module into one without data, and the memory that its data would have made.

Usage: python3 -m tools.split_module MODULE STRIPPED_OUT MEMORY_OUT

A worker maps a snapshot as the memory of each instance, and the data section must not be written over it.
"""

import io
import sys
from pathlib import Path

PAGE_SIZE = 65536
CUSTOM, START, DATA, DATA_COUNT = 0, 8, 11, 12
I32_CONST, END = 0x41, 0x0B


def read_number(stream: io.BytesIO) -> int:
    """Read a LEB128 number that is not negative."""
    number = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift


def lay_out(section: bytes) -> bytes:
    stream = io.BytesIO(section)
    memory = io.BytesIO()
    for _ in range(read_number(stream)):
        if read_number(stream) != 0 or stream.read(1)[0] != I32_CONST:
            sys.exit("the module has a data segment that is not at a fixed address")
        memory.seek(read_number(stream))
        if stream.read(1)[0] != END:
            sys.exit("the module has a data segment at a computed address")
        memory.write(stream.read(read_number(stream)))
    contents = memory.getvalue()
    return contents + bytes(-len(contents) % PAGE_SIZE)


def split(module: bytes) -> tuple[bytes, bytes]:
    stream = io.BytesIO(module)
    stripped, memory = stream.read(8), b""
    while (start := stream.tell()) < len(module):
        kind = stream.read(1)[0]
        body = stream.read(read_number(stream))
        if kind == START:
            sys.exit("the module has a start function, which would run in every instance")
        if kind == DATA:
            memory = lay_out(body)
        elif kind not in (CUSTOM, DATA_COUNT):
            stripped += module[start : stream.tell()]
    return stripped, memory


if __name__ == "__main__":
    source, *outputs = map(Path, sys.argv[1:])
    for path, part in zip(outputs, split(source.read_bytes()), strict=True):
        path.write_bytes(part)
