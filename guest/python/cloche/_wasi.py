"""The runner on the wasm engine: it prepares the snapshot, where work costs a run nothing, and serves each copy."""

import asyncio
import atexit
import gc
import importlib
import logging
import os
import random
import site
import sys
import time
from types import ModuleType

from _cloche_hooks import has_open_files
from _cloche_script import export_state, make_immortal  # type: ignore[import-not-found]

from cloche import (
    _channel,
    _event_loop,
    _finalizing,
    _gap_watch,
    _gaps,
    _interrupts,
    _lazy,
    _linux,
    _live,
    _patches,
    _pools,
    _runner,
    _sockets,
    _tasks,
    _threads,
    _wasi_link,
)

# The modules that generated code imports most. Any other is loaded when it is asked for.
_PRELOADED = """
    abc argparse array base64 binascii bisect calendar collections collections.abc contextlib copy csv dataclasses
    datetime decimal encodings.ascii encodings.cp1252 encodings.latin_1 encodings.utf_16 encodings.utf_8_sig enum
    fractions functools glob gzip hashlib heapq hmac html io itertools json logging math numbers operator pathlib
    pickle pprint queue random re secrets shutil statistics string struct tempfile textwrap time traceback typing
    unicodedata unittest urllib.parse urllib.request uuid warnings zlib _strptime capsule cloche._page cloche._toml
""".split()  # noqa: SIM905

# The generator's own method, without the checks of random.seed(), which every run would pay for.
_seed = super(random.Random, random._inst).seed

_PACKAGES = "/usr/lib/python3.13/site-packages"


def _export(table: bytes, is_final: bool) -> None:
    if status := export_state():
        raise OSError(status, f"the state of the top level cannot be copied: {os.strerror(status)}")
    _wasi_link.send(table)


def _reseed() -> None:
    _seed(int.from_bytes(os.urandom(32), "little"))


def prepare() -> ModuleType:
    os.environ["HOME"] = "/sandbox"
    for name in _PRELOADED:
        importlib.import_module(name)
    for name in _lazy.NAMES:
        getattr(_lazy, name)
    asyncio.set_event_loop_policy(_event_loop.Policy())
    _pools.install()
    _tasks.export_state = _export
    _patches.install()
    _patches.send_http_as_calls()
    _sockets.install()
    _linux.install()
    _gap_watch.install()
    # Every run ends by closing logging's handlers. The only one so far is its last resort, which holds nothing.
    logging._handlerList.clear()  # type: ignore[attr-defined]
    for _ in range(20):
        _reseed()
        _finalizing.flush([sys.stdout, sys.stderr])
        _runner.rehearse(b"def f():\n    return 1 / 0\nf()")
    _lazy.remember_path()
    sys.path.insert(0, "/sandbox")
    # A collection would otherwise write to every object of the snapshot.
    gc.collect()
    make_immortal(gc.get_objects())
    gc.freeze()
    for _ in range(20):
        _finalizing.finalize([])
    return sys.modules[__name__]


def _serve(job: _runner.Job) -> None:
    _reseed()
    reply = _runner.answer(job)
    if _threads.main.events:
        _threads.join()
    _runner.wind_down(job)
    if isinstance(reply, int):
        os._exit(reply)
    _wasi_link.send(reply)


def _add_packages() -> None:
    # The snapshot may remember that the folder was missing or empty.
    sys.path_importer_cache.pop(_PACKAGES, None)
    site.addsitedir(_PACKAGES)


def _serve_call(call: _live.Call) -> None:
    _gaps.reported.clear()
    if "is_copy" in call.details:
        _reseed()
    if "new_packages" in call.details:
        importlib.invalidate_caches()
        _add_packages()
    reply = _runner.answer(call)
    if _threads.main.events:
        _threads.end_call()
    _live.wind_down(call, has_open_files)
    _wasi_link.abandon_calls()
    assert isinstance(reply, bytes)
    _wasi_link.send(reply)


def serve() -> None:
    if _wasi_link.stream:
        _interrupts.has_come = _interrupts.is_pending = False
        _serve_call(_live.Call(_channel.receive_run()))
        return
    fields = _channel.fields(_channel.receive()[1])
    job = _runner.Script(fields)
    if "has_packages" in job.details:
        _add_packages()
    if "live" not in job.details:
        _serve(job)
        return
    _reseed()
    _wasi_link.stream = _channel.Stream(_channel.DESCRIPTOR)
    _live.begin()
    _serve_call(_live.Call(fields))


def serve_task() -> None:
    """In a copy of the top level's sandbox, which sheds what belongs to the top level alone."""
    _wasi_link.forget_calls()
    _threads.forget()
    _gaps.reported.clear()
    atexit._clear()
    asyncio._set_running_loop(None)
    if len(os.environ) != 1 or "HOME" not in os.environ:
        os.environ.clear()
        os.environ["HOME"] = "/sandbox"
        time.tzset()
    _serve(_runner.Task(_channel.receive_pair()))
