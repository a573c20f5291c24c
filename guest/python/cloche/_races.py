"""Notices when the simulated threads of _threads.py use shared data in another order than real ones would.

It is on only while some work has run ahead of the main thread. Each variable, attribute and container that the user's
code then uses is noted with the time on that thread's clock. If it has already been used at a later time, and either
use changes it, the result may be wrong, and that is a gap.

A step is a thread's run from one wait to the next. Each instruction is looked at once in a step.
"""

import functools
import opcode
import operator
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from cloche import _gap_watch, _gaps, _sources

_MONITORING_TOOL = 3

# Two uses of one kind can be swapped, but for writes.
_READ, _ADD, _WRITE = range(3)
_ADDING = {("BINARY_OP", 13), ("BINARY_OP", 23)}  # += and -=
_LOCKS = (threading.Lock, type(threading.RLock()))

_now: Callable[[], float] = float
_is_main: Callable[[], bool] = bool
_skip_to: Callable[[float], object] = float
_is_on = False

_latest: dict[tuple[int, object], tuple[object, list[float]]] = {}
"""For each part of an object: the object, which must not be freed, and the latest time of each kind of use."""
_touched: dict[int, tuple[object, list[object], float]] = {}
"""This step's containers, each with what it held when the step first used it."""
_held: dict[object, tuple[float, float]] = {}


def _use(owner: object, part: object, kind: int, moment: float) -> None:
    times = _latest.setdefault((id(owner), part), (owner, [0.0, 0.0, 0.0]))[1]
    if any(then > moment for other, then in enumerate(times) if other != kind or kind == _WRITE):
        what = part if isinstance(part, str) else f"a {type(owner).__name__}"
        _gaps.report(f"{_gap_watch.NO_THREADS}, so work in a pool that sleeps cannot share {what} with other threads")
    times[kind] = max(times[kind], moment)


def _contents(value: Any) -> list[object] | None:
    if issubclass(type(value), dict):
        return [*dict.keys(value), *dict.values(value)]
    for kind in (list, set, deque):
        if issubclass(type(value), kind):
            return list(kind.__iter__(value))
    if issubclass(type(value), queue.Queue):
        return list(value.queue)
    return [value._flag] if issubclass(type(value), threading.Event) else None


def _touch(value: object) -> None:
    if type(value) in _LOCKS and not _is_main():
        since, until = _held.get(value, (0.0, 0.0))
        if since <= _now() < until:
            _skip_to(until)
    elif id(value) not in _touched and (contents := _contents(value)) is not None:
        _touched[id(value)] = value, contents, _now()


def hand_over(*values: object) -> None:
    """To pass a container to a function of the user's, or to work, is not to read it."""
    for value in values if _touched else ():
        if id(value) in _touched and not _changes(*_touched[id(value)][:2]):
            del _touched[id(value)]


def _changes(value: object, before: list[object]) -> list[object]:
    """The slots of a list that have changed, or else [None] for any change."""
    after = _contents(value) or []
    if len(after) != len(before):
        return [None]
    slots: list[object] = [slot for slot, is_new in enumerate(map(operator.is_not, before, after)) if is_new]
    return slots if isinstance(value, list | dict) or not slots else [None]


def end_step() -> None:
    if not _is_on:
        return
    while _touched:
        value, before, moment = _touched.popitem()[1]
        changes = _changes(value, before)
        if not changes:
            _use(value, None, _READ, moment)
        for slot in changes:
            _use(value, None, _WRITE if slot is None and not isinstance(value, set) else _ADD, moment)
            if slot is not None:
                _use(value, slot, _WRITE, moment)
    sys.monitoring.restart_events()


def _instructions(code: CodeType, offset: int) -> Iterator[tuple[str, int]]:
    data = code.co_code
    high = data[offset - 1] << 8 if offset and data[offset - 2] == opcode.EXTENDED_ARG else 0
    for at in range(offset, len(data), 2):
        if data[at] == opcode.EXTENDED_ARG:
            high = data[at + 1] << 8
        elif data[at]:  # not a cache
            yield opcode.opname[data[at]], high | data[at + 1]
            high = 0


def _follow(value: object, code: CodeType, following: Iterator[tuple[str, int]]) -> None:
    """Note the use of a value that has been loaded, or of the attribute that the next instructions lead to."""
    operation, argument = next(following)
    is_in_place = operation == "COPY"
    if is_in_place:
        operation, argument = next(following)
    if operation == "STORE_ATTR":
        _use(value, code.co_names[argument], _WRITE, _now())
    elif operation == "LOAD_ATTR" and (name := code.co_names[argument >> 1]) in (own := _attributes(value)):
        kind = _READ if not is_in_place else _ADD if type(own[name]) is int else _WRITE
        _use(value, name, kind, _now())
        _follow(own[name], code, following)
    else:
        _touch(value)


def _attributes(value: object) -> Any:
    try:
        return vars(value) if isinstance(value, type) else object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


@functools.lru_cache
def _counters(code: CodeType) -> set[int]:
    """The lines that add to a variable in place."""
    data = code.co_code
    return {
        line
        for start, end, line in code.co_lines()
        if line and any((opcode.opname[data[at]], data[at + 1]) in _ADDING for at in range(start, end, 2))
    }


def _variable(frame: FrameType, operation: str, argument: int) -> tuple[object, str, object]:
    """What has the variable, if other threads can see it; its name; and its value."""
    code: Any = frame.f_code
    if operation.endswith(("GLOBAL", "NAME")):
        name = code.co_names[argument >> (operation == "LOAD_GLOBAL")]
        return frame.f_globals, name, frame.f_globals.get(name)
    name = code._varname_from_oparg(argument)
    if "FAST" in operation and name in code.co_cellvars + code.co_freevars:  # the cell, to make a closure
        return None, name, None
    is_shared = operation.endswith("DEREF") and (name in code.co_freevars or _is_main())
    return code.co_filename if is_shared else None, name, frame.f_locals.get(name)


def _on_instruction(code: CodeType, offset: int) -> object:
    if not _sources.is_installed(code.co_filename):
        following = _instructions(code, offset)
        operation, argument = next(following)
        frame = sys._getframe(1)
        if operation in ("LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST"):
            if operation.startswith("LOAD"):
                _touch(_variable(frame, "LOAD_FAST", argument >> 4)[2])
            operation, argument = "LOAD_FAST", argument & 15
        action, _, place = operation.partition("_")
        if action in ("LOAD", "STORE") and place in ("GLOBAL", "NAME", "DEREF", "FAST", "FAST_CHECK"):
            owner, name, value = _variable(frame, operation, argument)
            if owner is not None:
                is_counted = type(value) is int and frame.f_lineno in _counters(code)
                _use(owner, name, _ADD if is_counted else _READ if action == "LOAD" else _WRITE, _now())
            if action == "LOAD":
                _follow(value, code, following)
    return sys.monitoring.DISABLE


def _on_start(code: CodeType, offset: int) -> object:
    if not _sources.is_installed(code.co_filename):
        hand_over(*sys._getframe(1).f_locals.values())
    return sys.monitoring.DISABLE


def _values_in_reach() -> Iterator[object]:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "cloche._pools":
        if not _sources.is_installed(frame.f_code.co_filename):
            for value in (*frame.f_locals.values(), *map(frame.f_globals.get, frame.f_code.co_names)):
                yield from (value, *_attributes(value).values())
        frame = frame.f_back


def note_held_locks(since: float, until: float) -> None:
    """Work is about to sleep. Other work that wants a lock that it holds must wait."""
    for lock in _values_in_reach():
        if type(lock) in _LOCKS and (lock.locked() if type(lock) is _LOCKS[0] else lock._is_owned()):  # type: ignore[attr-defined]
            first, last = _held.get(lock, (0.0, 0.0))
            _held[lock] = first if last >= since else since, until


def start(now: Callable[[], float], is_main: Callable[[], bool], skip_to: Callable[[float], object]) -> None:
    global _now, _is_main, _skip_to, _is_on
    _now, _is_main, _skip_to, _is_on = now, is_main, skip_to, True
    sys.monitoring.use_tool_id(_MONITORING_TOOL, "cloche")
    sys.monitoring.register_callback(_MONITORING_TOOL, sys.monitoring.events.INSTRUCTION, _on_instruction)
    sys.monitoring.register_callback(_MONITORING_TOOL, sys.monitoring.events.PY_START, _on_start)
    sys.monitoring.set_events(_MONITORING_TOOL, sys.monitoring.events.INSTRUCTION | sys.monitoring.events.PY_START)


def stop() -> None:
    global _is_on
    _is_on = False
    sys.monitoring.set_events(_MONITORING_TOOL, 0)
    sys.monitoring.free_tool_id(_MONITORING_TOOL)
    for table in (_latest, _touched, _held):
        table.clear()
