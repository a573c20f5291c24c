"""Tasks. A declaration only asks: the host decides what each gets."""

import functools
import inspect
import os
from collections.abc import Callable, Generator
from typing import Any

from cloche import _awaiting, _calls, _channel, _values

functions: dict[str, Callable[..., Any]] = {}
_asks: dict[str, dict[str, object]] = {}
called_at_top_level: set[str] = set()
_is_capsule = False
_is_fixed = False


class Envelope(dict[str, Any]):
    """A task's answer. Its fields are keys, and attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return Envelope(self[name]) if name in ("error", "execution") and self[name] else self[name]

    def __await__(self) -> Generator[None, None, "Envelope"]:
        yield from ()
        return self


def fix_table() -> None:
    global _is_fixed
    _is_fixed = True


def declare_to_host(is_final: bool) -> None:
    """Give the host the tasks so far, and the state that they start from."""
    if _is_fixed:
        return
    from _cloche_script import export_state  # type: ignore[import-not-found]

    if status := export_state():
        raise OSError(status, f"the state of the top level cannot be copied: {os.strerror(status)}")
    _channel.send(_channel.TASKS, _values.encode({"tasks": _asks, "capsule": _is_capsule, "final": is_final}))
    if is_final:
        fix_table()


def _prepare(name: str, values: tuple[object, ...], named: dict[str, object]) -> tuple[bytes, bytes]:
    if not _is_fixed:
        called_at_top_level.add(name)
        declare_to_host(False)
    return b'"kind":"task","name":' + _values.encode(name), b"[%b,%b]" % (_values.encode(values), _values.encode(named))


async def _call_async(name: str, values: tuple[object, ...], named: dict[str, object]) -> Envelope:
    return Envelope(_values.decode((await _calls.call_async(*_prepare(name, values, named)))[1]))


def _wrap(name: str, function: Callable[..., Any], is_async: bool) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*values: object, **named: object) -> object:
        if is_async or _awaiting.is_awaited():
            return _call_async(name, values, named)
        return Envelope(_values.decode(_calls.call(*_prepare(name, values, named))[1]))

    call.task_name = name  # type: ignore[attr-defined]
    return call


def _writable_unless_said(entry: object) -> object:
    if isinstance(entry, dict):
        return entry if entry.get("mode") else entry | {"mode": "rw"}
    return entry if str(entry).endswith((":ro", ":rw")) else f"{entry}:rw"


def _declare(given: Any, asks: dict[str, Any], is_capsule: bool) -> Any:
    asks = {key: value for key, value in asks.items() if value is not None}
    if isinstance(asks.get("timeout"), int | float):
        asks["timeout"] = f"{asks['timeout']:f}s"
    if is_capsule and "allowed_files" in asks:
        asks["allowed_files"] = [_writable_unless_said(entry) for entry in asks["allowed_files"]]

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        global _is_capsule
        name = given if isinstance(given, str) else function.__name__
        if _is_fixed:
            raise _calls.denied(f"the task {name} is declared too late", "declare every task at the top level")
        if name in functions:
            raise ValueError(f"two tasks are named {name}")
        functions[name], _asks[name] = function, asks
        _is_capsule |= is_capsule
        # Capsule's tasks always answer at once.
        return _wrap(name, function, inspect.iscoroutinefunction(function) and not is_capsule)

    return declare(given) if callable(given) else declare


def task(name: Any = None, **asks: object) -> Any:
    """Declare a function that runs in a sandbox of its own. Calling it returns its envelope.

    It may ask for compute, ram, timeout, max_retries, allowed_files, allowed_hosts and env_variables.
    """
    return _declare(name, asks, False)


def capsule_task(name: Any = None, **asks: object) -> Any:
    return _declare(name, asks, True)
