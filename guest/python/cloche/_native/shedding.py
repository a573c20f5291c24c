"""Lets go of what belongs to the top level alone, at the point where its rerun turns into a task."""

from __future__ import annotations

import _thread
import atexit
import ctypes
import os
import stat
import sys
import time

from cloche import _calls, _lazy, _sources
from cloche._native import record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_SETTLING_STEP = 0.002
_SETTLING_STEPS = 50

_parked: set[int] = set()


class _Parked(BaseException):
    """Raised in another thread, it stops that for good: no handler can run until it has been made."""

    def __init__(self) -> None:
        record.wait()


def _is_in_users_code(frame: FrameType | None) -> bool:
    while frame and not _sources.is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None


def _places() -> dict[int, object]:
    frames = sys._current_frames()
    del frames[_thread.get_ident()]
    return {thread: (frame.f_code, frame.f_lasti) for thread, frame in frames.items()}


def _count_running() -> int:
    """On a busy machine, a thread that has not moved may only be waiting for a processor."""
    count = 0
    try:
        for thread in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{thread}/stat", "rb") as details:
                count += details.read().rpartition(b")")[2].split()[0] != b"S"
    except OSError:
        pass
    return count


def _let_threads_settle() -> None:
    """One that was stopped in passing might hold a lock that the task needs. One that waits seldom does."""
    for _ in range(_SETTLING_STEPS):
        if not (before := _places()):
            return
        record.wait(_SETTLING_STEP)
        if _count_running() <= 1 and _places() == before:
            return


def _park_threads(main_thread: int) -> None:
    """Those that are doing the top level's work. An idle pool or a server is left for the task to use."""
    _let_threads_settle()
    for thread, frame in sys._current_frames().items():
        if thread != _thread.get_ident() and (thread == main_thread or _is_in_users_code(frame)):
            _parked.add(thread)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Parked))


def _leave_loop() -> None:
    if loop := _calls.running_loop():
        asyncio = _lazy.asyncio
        if task := asyncio.current_task():
            asyncio.tasks._leave_task(loop, task)
        asyncio._set_running_loop(None)


def _mount_of(descriptor: int) -> bytes:
    with open(f"/proc/self/fdinfo/{descriptor}", "rb") as details:
        return next((line for line in details if line.startswith(b"mnt_id:")), b"")


def _lasting_mounts() -> set[bytes]:
    mounts = set()
    for folder in (_sources.root, "/tmp", "/dev/shm", "/usr", *_lazy.own_path):
        try:
            descriptor = os.open(folder, os.O_PATH)
        except OSError:
            continue
        mounts.add(_mount_of(descriptor))
        os.close(descriptor)
    return mounts


def _leave_mounts() -> None:
    """A descriptor keeps its number, since a file object still has it, but can no longer be read or written."""
    try:
        descriptors = [int(name) for name in os.listdir("/proc/self/fd")]
        lasting = _lasting_mounts()
    except OSError:  # without namespaces there is no /proc, and nothing is mounted
        return
    folder = os.open(".", os.O_PATH)
    if _mount_of(folder) not in lasting:
        os.chdir(_sources.root)
    os.close(folder)
    nothing = os.open("/", os.O_PATH)
    for descriptor in descriptors:
        try:
            target = os.readlink(f"/proc/self/fd/{descriptor}")
            is_file = target.startswith("/") and not target.startswith(("/memfd:", "/dev/.cloche/"))
            is_file = is_file and not stat.S_ISCHR(os.fstat(descriptor).st_mode)
            if is_file and _mount_of(descriptor) not in lasting and (descriptor > 2 or _is_replaced(descriptor)):
                os.dup2(nothing, descriptor, inheritable=False)
        except OSError:  # the listing's own, which is closed
            continue
    os.close(nothing)


def _is_replaced(descriptor: int) -> bool:
    """Whether a standard stream is a file that the code put there. The sandbox's own have no name."""
    return os.fstat(descriptor).st_nlink > 0


def shed(main_thread: int, environment: dict[str, str]) -> None:
    _park_threads(main_thread)
    _leave_loop()
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    atexit._clear()
    if "multiprocessing.util" in sys.modules:
        sys.modules["multiprocessing.process"]._children.clear()
        atexit.register(sys.modules["multiprocessing.util"]._exit_function)
    if "_signal" in sys.modules:
        sys.modules["_signal"].alarm(0)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    _leave_mounts()


def join_threads() -> None:
    """As threading does at exit, but without those that were parked, and on whichever thread the task is."""
    threading = sys.modules["threading"]
    spared = {*_parked, _thread.get_ident()}
    if pools := sys.modules.get("concurrent.futures.thread"):
        pools._global_shutdown_lock = _thread.allocate_lock()  # type: ignore[attr-defined]
        for thread in [thread for thread in pools._threads_queues if thread.ident in spared]:
            del pools._threads_queues[thread]
    for handler in reversed(threading._threading_atexits):
        handler()
    while threads := [t for t in threading.enumerate() if t.is_alive() and not t.daemon and t.ident not in spared]:
        threads[0].join()
