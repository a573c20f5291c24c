"""What a sandbox has changed in its review mounts."""

from __future__ import annotations

import os
import warnings

from cloche._envelope import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from cloche._binding import Operation
    from cloche._call import Call
    from cloche._envelope import Envelope
    from cloche._fields import Path
    from cloche._live import Live


class Change(Record):
    """A file, a link or an empty folder that differs from the host's."""

    __slots__ = ()
    __module__ = "cloche"
    path: str
    kind: str
    caution: str | None
    conflict: bool
    size: int


def reviewing(live: Live, operation: Operation, paths: Path | Iterable[Path] | None) -> Call:
    if isinstance(paths, (str, bytes, os.PathLike)):
        paths = [paths]
    named = None if paths is None else [os.fsdecode(path) for path in paths]
    return live.call(operation, live.transport.write({"paths": named}, is_fresh=False))


def changes_in(envelope: Envelope) -> list[Change]:
    return list(map(Change, envelope.check().result))


def not_restored(envelope: Envelope) -> list[str]:
    mounts: list[str] = envelope.check().result["not_restored"]
    if mounts:
        advice = "mount it as :review for a snapshot to cover it"
        warnings.warn(f"the writable mount at {', '.join(mounts)} was not restored: {advice}", stacklevel=3)
    return mounts
