"""Runs one piece of Python as a script, and answers with its result or its error."""

import ast
import asyncio
import atexit
import builtins
import contextlib
import difflib
import gc
import importlib.util
import inspect
import io
import linecache
import os
import random
import sys
import types
from collections.abc import Awaitable
from typing import Any, TypeGuard

import cloche
from cloche import _calls, _channel, _errors, _neighbours, _tasks, _values

try:
    from _cloche_script import compile_script  # type: ignore[import-not-found]
except ImportError:
    compile_script = None

# Not an identifier, so the code cannot name it.
_RESULT = "<result>"


class _Refusal(Exception):
    """The run fails, though the code raised nothing."""

    def __init__(self, error_type: str, message: str, hint: str) -> None:
        self.claim = {"error_type": error_type, "message": message, "hint": hint}


def _compile(source: str, name: str) -> types.CodeType:
    """Compile a script so that it keeps the value of its last expression."""
    if compile_script and "\0" not in source:
        return compile_script(source, name, _RESULT)  # type: ignore[no-any-return]
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree = compile(source, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        target = ast.Name(_RESULT, ast.Store(), lineno=last.lineno, col_offset=0)
        tree.body[-1] = ast.Assign([target], last.value, lineno=last.lineno, col_offset=0)
    code: types.CodeType = compile(tree, name, "exec", flags, dont_inherit=True)
    return code


def _is_awaitable(value: object) -> TypeGuard[Awaitable[object]]:
    return hasattr(type(value), "__await__") and not isinstance(value, _tasks.Envelope)


async def _settle(value: Awaitable[object]) -> object:
    return await value


def _settled(value: object) -> object:
    return asyncio.run(_settle(value)) if _is_awaitable(value) else value


async def _run_awaiting(code: types.CodeType, namespace: dict[str, Any], job: "Script") -> object:
    """With top-level await, the script, its entry and its result share one event loop."""
    await eval(code, namespace)
    result = job.conclude(namespace)
    return await result if _is_awaitable(result) else result


class _Delegation:
    """The entry is a task, which the host will run once this sandbox has gone."""

    def __init__(self, name: str, arguments: list[object]) -> None:
        self.fields = (_values.to_utf8(name), _values.encode([arguments, {}]))


class _Job:
    has_files = False

    def __init__(self, details: bytes) -> None:
        self.details: dict[str, Any] = _values.decode(details)
        self.name: str = self.details["name"]
        self.has_compiled = True

    def set_scene(self) -> None:
        random.seed(int.from_bytes(os.urandom(32), "little"))
        for variable in self.details.get("env", ()):
            name, _, value = variable.partition("=")
            os.environ[name] = value

    def run(self) -> object:
        raise NotImplementedError


class Script(_Job):
    def __init__(self, fields: list[bytes]) -> None:
        details, self.source, _, self.input, self.args = fields
        super().__init__(details)

    def compile(self) -> types.CodeType:
        self.has_compiled = False
        declared = "declares_encoding" in self.details
        source = importlib.util.decode_source(self.source) if declared else self.source.decode()
        linecache.cache[self.name] = (len(source), None, io.StringIO(source, None).readlines(), self.name)
        code = _compile(source, self.name)
        self.has_compiled = True
        if "has_neighbours" in self.details:
            _unload(_neighbours.gather(source))
            _channel.send(_channel.SEALED)
        return code

    def find_entry(self, namespace: dict[str, Any]) -> Any:
        name = self.details["entry"]
        if callable(namespace.get(name)):
            return namespace[name]
        nearest = difflib.get_close_matches(name, [key for key in namespace if callable(namespace[key])], 1)
        hint = f"the nearest is {nearest[0]}" if nearest else "--entry names a function at the top level"
        raise _Refusal("task_error", f"{self.name} defines no function named {name}", hint)

    def conclude(self, namespace: dict[str, Any]) -> object:
        """Return the last expression's value, or what the entry returns."""
        result = namespace.pop(_RESULT, None)
        name = self.details.get("entry")
        if _tasks.functions:
            _tasks.declare_to_host(True)
            name = name or ("main" if "main" in _tasks.functions.keys() - _tasks.called_at_top_level else None)
        if name is None:
            return result
        _tasks.fix_table()
        arguments = _values.decode(self.args) if self.args else [cloche.input] if self.input else []
        entry = None if name in _tasks.functions else self.find_entry(namespace)
        if entry is None or hasattr(entry, "task_name"):
            return _Delegation(entry.task_name if entry else name, arguments)
        return entry(*arguments)

    def run(self) -> object:
        sys.argv = [self.name, *self.details.get("argv", ())]
        if self.input:
            cloche.input = _values.decode(self.input)
        if "has_files" in self.details:
            _Job.has_files = True
            _unload(
                {
                    name.removesuffix(".py")
                    for name in os.listdir()
                    if name.endswith(".py") or os.path.exists(f"{name}/__init__.py")
                }
            )
        code = self.compile()
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        namespace = vars(main)
        namespace.update(__builtins__=builtins, __file__=f"/sandbox/{self.name}")
        if code.co_flags & inspect.CO_COROUTINE:
            return asyncio.run(_run_awaiting(code, namespace, self))
        exec(code, namespace)
        return _settled(self.conclude(namespace))


class _Task(_Job):
    """It starts in a copy of the top level's sandbox, and sheds what belongs to the top level alone."""

    def __init__(self, fields: tuple[bytes, bytes]) -> None:
        super().__init__(fields[0])
        self.arguments = fields[1]
        _Job.has_files = "has_files" in self.details
        _tasks.fix_table()
        _calls.forget_calls()
        atexit._clear()
        asyncio._set_running_loop(None)
        if len(os.environ) != 1 or "HOME" not in os.environ:
            os.environ.clear()
            os.environ["HOME"] = "/sandbox"

    def run(self) -> object:
        values, named = _values.decode(self.arguments)
        return _settled(_tasks.functions[self.details["task"]](*values, **named))


def _unload(names: set[str]) -> None:
    """A module of the user's wins over one that was loaded only to save time, as it would in a new process."""
    names -= _neighbours.KEPT
    if not names.isdisjoint(sys.modules):
        for name in [name for name in sys.modules if name.partition(".")[0] in names]:
            del sys.modules[name]


def _exit_status(code: object) -> int:
    if code is None or isinstance(code, int):
        return (code or 0) & 0xFF
    with contextlib.suppress(Exception):
        print(code, file=sys.stderr)
    return 1


def _wind_down() -> None:
    """Do what the end of a process would for the code's output: exit handlers, and files left open."""
    atexit._run_exitfuncs()
    streams = [sys.stdout, sys.stderr]
    if _Job.has_files or os.access("/sandbox/output", os.F_OK):
        streams += [item for item in gc.get_objects() if issubclass(type(item), io.IOBase)]
    for stream in streams:
        try:  # noqa: SIM105 (this is on every run's path, and suppress() costs more)
            stream.flush()
        except Exception:
            pass


def _encode_result(result: object) -> bytes:
    try:
        return _values.encode(result)
    except _values.TooLarge as error:
        raise _Refusal("result_limit", f"the result {error}", "write large data to files in output/") from None


def answer(job: _Job) -> tuple[int, bytes] | _Delegation:
    """Run the job. Return the kind and the payload of the frame to answer with."""
    try:
        job.set_scene()
        result = job.run()
        return result if isinstance(result, _Delegation) else (_channel.RETURNED, _encode_result(result))
    except _Refusal as refusal:
        return _channel.RAISED, _values.encode(refusal.claim)
    except SystemExit as leaving:
        status = _exit_status(leaving.code)
        _wind_down()
        os._exit(status)
    except BaseException as error:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000))
        return _channel.RAISED, _values.encode(_errors.describe(error, job.name, job.has_compiled))


def _serve(job: _Job) -> None:
    reply = answer(job)
    _wind_down()
    if isinstance(reply, _Delegation):
        _channel.send_pair(_channel.DELEGATED, *reply.fields)
    else:
        _channel.send(*reply)


def serve() -> None:
    _serve(Script(_channel.receive()))


def serve_task() -> None:
    _serve(_Task(_channel.receive_pair()))
