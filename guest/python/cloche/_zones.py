"""The time zone that TZ names, for the wasm guest's localtime() and mktime(). zoneinfo's own parsers read it."""

import bisect
import os
import re
import struct
import time
from collections.abc import Sequence
from typing import Any
from zoneinfo import _common, _zoneinfo  # type: ignore[attr-defined]

Period = tuple[int, int, str]
"""Seconds east of UTC, whether it is daylight saving time, and the abbreviation."""

_FOLDER = "/usr/share/zoneinfo"
_DEFAULT_RULE = ",M3.2.0,M11.1.0"
_DAYS_OF_400_YEARS = 146097


class Zone:
    """Transitions, then a POSIX rule for the time after them. `periods` has one more, for the time before."""

    def __init__(self, moments: Sequence[int], periods: Sequence[Period], rule: str) -> None:
        self._moments, self._periods = moments, periods
        kinds: list[Any] = [_zoneinfo._parse_tz_str(rule)] if rule else []
        if kinds and hasattr(kinds[0], "dst"):
            self._rule = kinds[0]
            kinds = [self._rule.std, self._rule.dst]
        self._lasting = [(int(kind.utcoff.total_seconds()), i, kind.tzname) for i, kind in enumerate(kinds)]
        lasting = self._lasting or periods[-1:]
        self.names = (lasting[0][2], lasting[-1][2])

    def at(self, moment: int) -> Period:
        index = bisect.bisect_right(self._moments, moment)
        if index < len(self._moments) or not self._lasting:
            return self._periods[index]
        if len(self._lasting) == 1:
            return self._lasting[0]
        # The calendar repeats, and the rule's arithmetic is in floats.
        moment %= _DAYS_OF_400_YEARS * 86400
        kind, _ = self._rule.get_trans_info_fromutc(moment, time.gmtime(moment).tm_year)
        return self._lasting[kind is self._rule.dst]


def _from_file(path: str) -> Zone:
    with open(path, "rb") as file:
        indices, moments, offsets, flags, names, rule = _common.load_data(file)
    kinds = list(zip(offsets, flags, names, strict=True))
    first = next((kind for kind in kinds if not kind[1]), kinds[0])
    return Zone(moments, [first, *(kinds[index] for index in indices)], (rule or b"").decode())


def load(setting: bytes) -> Zone:
    """As glibc reads it: a file, or else a rule, or else UTC under whatever name it starts with."""
    name = os.fsdecode(setting).removeprefix(":") or "UTC"
    try:
        return _from_file(os.path.join(os.environ.get("TZDIR") or _FOLDER, name))
    except (OSError, ValueError, struct.error):
        pass
    start = re.match(r"[A-Za-z]{3,}|<([A-Za-z0-9+-]{3,})>", name)
    if not start:
        return Zone((), [(0, 0, "")], "")
    # A name alone has no offset, and the offset may be followed by anything.
    offset = re.match(r"[+-]?\d\d?(:\d\d(:\d\d)?)?", name[start.end() :])
    for rule in (name, name + _DEFAULT_RULE, start[0] + offset[0]) if offset else ():
        try:
            return Zone((), (), rule)
        except ValueError:
            continue
    return Zone((), [(0, 0, start[1] or start[0])], "")
