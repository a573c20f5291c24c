"""Prepares the wasm engine's snapshot. Whatever is done here costs a run nothing."""

import asyncio
import builtins
import concurrent.futures
import gc
import importlib
import linecache
import os
import sys
from types import ModuleType

import cloche
from cloche import _event_loop, _network, _runner, _values

# The modules that generated code imports most. Any other is loaded when it is asked for.
_PRELOADED = """
    abc argparse array base64 binascii bisect calendar collections collections.abc contextlib copy csv dataclasses
    datetime decimal encodings.ascii encodings.cp1252 encodings.latin_1 encodings.utf_16 encodings.utf_8_sig enum
    fractions functools glob gzip hashlib heapq hmac html io itertools json logging math numbers operator pathlib
    pickle pprint queue random re secrets shutil statistics string struct tempfile textwrap time traceback typing
    unicodedata unittest urllib.parse uuid warnings zlib _strptime capsule cloche._page cloche._toml
""".split()  # noqa: SIM905

_REHEARSALS = [b"x = [1, 'a', 2.5, {'k': None}]\nx", b"1 + 1", b"def f():\n    return 1 / 0\nf()"]


def _rehearse() -> None:
    """Take the runner through its paths, so that its bytecode is specialised and its lazy imports are done."""
    for _ in range(20):
        for source in _REHEARSALS:
            _runner.answer(_runner.Script([b'{"name": "main.py"}', source, b"", b"", b""]))
        _values.decode(_values.encode({"a": [1, "b", None]}))
    linecache.clearcache()


def prepare() -> ModuleType:
    os.environ["HOME"] = "/sandbox"
    for name in _PRELOADED:
        importlib.import_module(name)
    asyncio.set_event_loop_policy(_event_loop.Policy())
    concurrent.futures.ThreadPoolExecutor = _event_loop.InlineExecutor  # type: ignore[assignment,misc]
    _network.install()
    builtins.call_tool = cloche.call_tool  # type: ignore[attr-defined]
    _rehearse()
    sys.path.insert(0, "/sandbox")
    # A collection would otherwise write to every object of the snapshot.
    gc.collect()
    gc.freeze()
    return _runner
