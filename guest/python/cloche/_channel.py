"""The runner's end of the guest protocol: see docs/protocol.md."""

import os
import struct

RUN, RETURNED, RAISED, ENTERING, DISPLAY, CALL, REPLY = range(1, 8)
DESCRIPTOR = 6

_HEADER = struct.Struct("<II")
_LENGTH = struct.Struct("<I")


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


def send_fields(kind: int, *fields: bytes) -> None:
    send(kind, b"".join(_LENGTH.pack(len(field)) + field for field in fields))
