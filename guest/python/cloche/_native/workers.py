"""Fits threading and multiprocessing to a script that is in no file."""

from __future__ import annotations

import os
import sys

from cloche import _hooks, _lazy, _sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _report_thread(failure: Any) -> None:
    """Before Python 3.13, the interpreter's own report looks for source lines on the disk alone."""
    if failure.exc_type is not SystemExit and sys.stderr:
        print(f"Exception in thread {getattr(failure.thread, 'name', None)}:", file=sys.stderr)
        _lazy._errors.print_error(failure.exc_value)


def _patch_threading(threading: Any) -> None:
    threading.excepthook = _report_thread


def _prefer_fork(context: Any) -> None:
    """A fork has the script's functions without running it again, and can call the host."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def _patch_spawn(spawn: Any) -> None:
    """A spawned process imports the script, so it is given a copy in a file, and this package."""
    prepare = spawn.get_preparation_data
    copies: dict[str, str] = {}

    def get_preparation_data(name: str) -> Any:
        data = prepare(name)
        script = data.get("init_main_from_path", "").removeprefix(f"{_sources.root}/")
        if script in _sources.texts and script not in copies:
            descriptor, copies[script] = _lazy.load("tempfile").mkstemp(".py")
            with open(descriptor, "w", encoding="utf-8") as copy:
                copy.write(_sources.texts[script])
        if script in copies:
            data["init_main_from_path"] = copies[script]
        elif script and not os.path.exists(data["init_main_from_path"]):
            del data["init_main_from_path"]  # a live sandbox, like a notebook, has no one script
        data["sys_path"].insert(1, os.path.dirname(os.path.dirname(_sources.__file__)))
        return data

    spawn.get_preparation_data = get_preparation_data


def install() -> None:
    _hooks.when_imported("threading", _patch_threading)
    _hooks.when_imported("multiprocessing.context", _prefer_fork)
    _hooks.when_imported("multiprocessing.spawn", _patch_spawn)
