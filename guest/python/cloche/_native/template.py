"""Prepares a template, from which each sandbox is forked."""

import builtins
import contextlib
import ctypes
import gc
import os
import sys

import capsule  # noqa: F401
import cloche
from cloche import _runner

_INIT = 7


def main(folder: str, libraries: list[str], paths: list[str]) -> None:
    sys.path += paths
    for name in libraries:
        with contextlib.suppress(Exception):
            __import__(name)
    builtins.call_tool = cloche.call_tool  # type: ignore[attr-defined]
    gc.collect()
    gc.freeze()
    ctypes.PyDLL(f"{folder}/libcloche-template.so").cloche_template_serve()
    sys.path.insert(0, os.getcwd())
    os.write(_INIT, b"R")
    _runner.serve()
    os.write(_INIT, b"F")
    os.read(_INIT, 1)
    os._exit(0)
