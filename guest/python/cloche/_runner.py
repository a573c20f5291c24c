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
import json
import linecache
import os
import random
import sys
import types
from collections.abc import Awaitable
from typing import Any, TypeGuard

import cloche
from cloche import _channel, _errors, _values

try:
    from _cloche_script import compile_script  # type: ignore[import-not-found]
except ImportError:
    compile_script = None

# Not an identifier, so the code cannot name it.
_RESULT = "<result>"
_DECODER = json.JSONDecoder()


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
    return hasattr(type(value), "__await__")


async def _settle(value: Awaitable[object]) -> object:
    return await value


def _settled(value: object) -> object:
    return asyncio.run(_settle(value)) if _is_awaitable(value) else value


async def _run_awaiting(code: types.CodeType, namespace: dict[str, Any], job: "_Job") -> object:
    """With top-level await, the script, its entry and its result share one event loop."""
    await eval(code, namespace)
    result = job.conclude(namespace)
    return await result if _is_awaitable(result) else result


class _Job:
    def __init__(self, fields: list[bytes]) -> None:
        details, self.source, _, self.input, self.args = fields
        self.details: dict[str, Any] = _DECODER.raw_decode(details.decode())[0]
        self.name: str = self.details["name"]
        self.has_compiled = True

    def set_scene(self) -> None:
        random.seed(int.from_bytes(os.urandom(32), "little"))
        sys.argv = [self.name, *self.details.get("argv", ())]
        for variable in self.details.get("env", ()):
            name, _, value = variable.partition("=")
            os.environ[name] = value
        if self.input:
            cloche.input = _values.decode(self.input)
        if "has_files" in self.details:
            _unload_shadowed_modules()

    def compile(self) -> types.CodeType:
        self.has_compiled = False
        declared = "declares_encoding" in self.details
        source = importlib.util.decode_source(self.source) if declared else self.source.decode()
        linecache.cache[self.name] = (len(source), None, io.StringIO(source, None).readlines(), self.name)
        code = _compile(source, self.name)
        self.has_compiled = True
        return code

    def conclude(self, namespace: dict[str, Any]) -> object:
        """Return the last expression's value, or what the entry returns."""
        result = namespace.pop(_RESULT, None)
        if "entry" not in self.details:
            return result
        name = self.details["entry"]
        if not callable(namespace.get(name)):
            nearest = difflib.get_close_matches(name, [key for key in namespace if callable(namespace[key])], 1)
            hint = f"the nearest is {nearest[0]}" if nearest else "--entry names a function at the top level"
            raise _Refusal("task_error", f"{self.name} defines no function named {name}", hint)
        return namespace[name](*(_values.decode(self.args) if self.args else [cloche.input] if self.input else []))

    def run(self) -> bytes:
        self.set_scene()
        code = self.compile()
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        namespace = vars(main)
        namespace.update(__builtins__=builtins, __file__=f"/sandbox/{self.name}")
        if code.co_flags & inspect.CO_COROUTINE:
            result = asyncio.run(_run_awaiting(code, namespace, self))
        else:
            exec(code, namespace)
            result = _settled(self.conclude(namespace))
        try:
            return _values.encode(result)
        except _values.TooLarge as error:
            raise _Refusal("result_limit", f"the result {error}", "write large data to files in output/") from None


def _unload_shadowed_modules() -> None:
    """A file of the user's wins over a module that was loaded only to save time, as it would in a new process."""
    names = {
        name.removesuffix(".py")
        for name in os.listdir()
        if name.endswith(".py") or os.path.exists(f"{name}/__init__.py")
    }
    names -= {"cloche", "os", "io", "encodings", *sys.builtin_module_names}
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
    if os.access("/sandbox/output", os.F_OK):
        streams += [item for item in gc.get_objects() if issubclass(type(item), io.IOBase)]
    for stream in streams:
        try:  # noqa: SIM105 (this is on every run's path, and suppress() costs more)
            stream.flush()
        except Exception:
            pass


def answer(fields: list[bytes]) -> tuple[int, bytes]:
    """Run the job in a RUN frame. Return the kind and the payload of the frame to answer with."""
    job = _Job(fields)
    try:
        return _channel.RETURNED, job.run()
    except _Refusal as refusal:
        return _channel.RAISED, _values.encode(refusal.claim)
    except SystemExit as leaving:
        status = _exit_status(leaving.code)
        _wind_down()
        os._exit(status)
    except BaseException as error:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000))
        return _channel.RAISED, _values.encode(_errors.describe(error, job.name, job.has_compiled))


def serve() -> None:
    kind, payload = answer(_channel.receive())
    _wind_down()
    _channel.send(kind, payload)
