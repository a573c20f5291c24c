"""Finds and loads libcloche, and closes its runtime when Python exits."""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from cloche._envelope import RunError, failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche import _binding as binding

__all__ = ["binding", "close", "exiting_thread", "load", "prefix"]

_process: int | None = None
exiting_thread: int | None = None


def prefix() -> str:
    """The folder with bin, lib and libexec: the wheel's, or else the build tree, where this is sdk/python/cloche."""
    package = os.path.dirname(os.path.abspath(__file__))
    above = os.path.dirname(os.path.dirname(os.path.dirname(package)))
    # Nothing is ever loaded from a folder that merely happens to be above an installed package.
    is_built = package == os.path.join(above, "sdk", "python", "cloche")
    bundle = os.path.join(package, "_bundle")
    return above if is_built and not os.path.isdir(bundle) else bundle


def load() -> None:
    """Make ready for a call in this process."""
    global _process
    if _process == os.getpid():
        return
    if _process is None:
        _load_binding()
    _process = os.getpid()
    # A child that multiprocessing has forked leaves without running exit handlers.
    util: Any = sys.modules.get("multiprocessing.util")
    if hasattr(util, "Finalize") and util.process.parent_process():
        util.Finalize(None, _close_if_alone, exitpriority=0)


def _load_binding() -> None:
    global binding
    if sys.platform != "linux":
        message = f"Cloche runs code on Linux only, and this is {sys.platform}"
        raise RunError(failure("unavailable", message, "use a Linux host, container or virtual machine"))
    try:
        import cloche._binding as binding

        path = os.environ.get("CLOCHE_LIBRARY") or os.path.join(prefix(), "lib", "libcloche.so.0")
        binding.load(os.fsencode(path))
    except (ImportError, OSError) as error:
        hint = "install the wheel for this platform, or name libcloche.so.0 in CLOCHE_LIBRARY"
        raise RunError(failure("unavailable", f"cannot load libcloche: {error}", hint)) from None


def close() -> None:
    if _process:
        binding.close_runtime()


def _close_if_alone() -> None:
    threading = sys.modules["threading"]
    if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
        _close_for_good()


@atexit.register
def _close_for_good() -> None:
    global exiting_thread
    exiting_thread = _thread.get_ident()
    close()
