"""The runner's end of the guest protocol: see docs/protocol.md."""

import os
import struct

RUN, RETURNED, RAISED, ENTERING, DISPLAY, CALL, REPLY, SEALED, TASKS, DELEGATED = range(1, 11)
DESCRIPTOR = 6

_HEADER = struct.Struct("<II")
_LENGTH = struct.Struct("<I")
_PAIR = struct.Struct("<III")


def _read(count: int) -> bytes:
    data = os.read(DESCRIPTOR, count)
    if len(data) == count:
        return data
    whole = bytearray(data)
    while data and len(whole) < count:
        data = os.read(DESCRIPTOR, count - len(whole))
        whole += data
    if len(whole) < count:
        raise EOFError("the host has gone")
    return bytes(whole)


def receive() -> list[bytes]:
    """Wait for the next frame, and return its fields."""
    length, _ = _HEADER.unpack(_read(_HEADER.size))
    payload = _read(length)
    fields = []
    end = 0
    while end < length:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(payload, end)[0]
        fields.append(payload[start:end])
    return fields


def send(kind: int, payload: bytes = b"") -> None:
    data = _HEADER.pack(len(payload), kind) + payload
    while data:
        data = data[os.write(DESCRIPTOR, data) :]


def receive_pair() -> tuple[bytes, bytes]:
    """As receive(), for a frame of two fields."""
    length, _, first = _PAIR.unpack(_read(12))
    rest = _read(length - 4)
    return rest[:first], rest[first + 4 :]


def send_pair(kind: int, first: bytes, second: bytes) -> None:
    size = len(second)
    data = b"".join((_PAIR.pack(len(first) + size + 8, kind, len(first)), first, _LENGTH.pack(size), second))
    while data:
        data = data[os.write(DESCRIPTOR, data) :]
