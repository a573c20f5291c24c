"""Tasks. A declaration only asks: the host decides what each gets."""

from __future__ import annotations

from cloche import _calls, _channel, _lazy, _values

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator
    from typing import Any

CO_COROUTINE = 0x80

export_state: Callable[[bytes, bool], None] | None = None
"""The engine's way to give the host the top level's state, and then a TASKS frame, which may be the final one."""

functions: dict[str, Callable[..., Any]] = {}
_asks: dict[str, dict[str, object]] = {}
called_at_top_level: set[str] = set()
_is_capsule = False
_is_fixed = False
is_live = False


class Envelope(dict[str, "Any"]):
    """A task's answer. Its fields are keys, and attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return Envelope(self[name]) if name in ("error", "execution") and self[name] else self[name]

    def __await__(self) -> Generator[None, None, Envelope]:
        yield from ()
        return self


def fix_table() -> None:
    global _is_fixed
    _is_fixed = True


def declare_to_host(is_final: bool) -> None:
    """Give the host the tasks so far, and the state that they start from."""
    if _is_fixed or not export_state:
        return
    table = _values.encode({"tasks": _asks, "capsule": _is_capsule, "final": is_final})
    export_state(_channel.frame(_channel.TASKS, table), is_final)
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
    @_lazy.functools.wraps(function)
    def call(*values: object, **named: object) -> object:
        if is_async or _calls.is_awaited():
            return _call_async(name, values, named)
        return Envelope(_values.decode(_calls.call(*_prepare(name, values, named))[1]))

    call.task_name = name  # type: ignore[attr-defined]
    return call


def _is_async(function: Callable[..., Any]) -> bool:
    # Importing inspect would take longer than the rest of a task.
    if type(function) is type(_is_async) and not vars(function):
        return bool(function.__code__.co_flags & CO_COROUTINE)
    return _lazy.inspect.iscoroutinefunction(function)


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
        if is_live:
            hint = "make it a plain function, or run the file by itself, with cloche.run() or `cloche run`"
            raise _calls.denied(f"the task {name} cannot be declared in a live sandbox", hint)
        if _is_fixed:
            raise _calls.denied(f"the task {name} is declared too late", "declare every task at the top level")
        if name in functions:
            raise ValueError(f"two tasks are named {name}")
        functions[name], _asks[name] = function, asks
        _is_capsule |= is_capsule
        # Capsule's tasks always answer at once.
        return _wrap(name, function, _is_async(function) and not is_capsule)

    return declare(given) if callable(given) else declare


def task(name: Any = None, **asks: object) -> Any:
    """Declare a function that runs in a sandbox of its own. Calling it returns its envelope.

    It may ask for compute, ram, timeout, max_retries, allowed_files, allowed_hosts and env_variables.
    """
    return _declare(name, asks, False)


def capsule_task(name: Any = None, **asks: object) -> Any:
    return _declare(name, asks, True)
