"""How a task starts: a process cannot be copied into another sandbox, so the top level is run again, silently."""

from __future__ import annotations

import _thread
import os
import time

from cloche import _channel, _runner, _tasks, _values
from cloche._native import guest, link, record, seeds, shedding, sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_sleep = time.sleep
_stopping = _thread.allocate_lock()


def _is_alone() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return not _thread._count()
    return False


def _sleep_unless_rerun(seconds: float, /) -> None:
    """With other threads or processes about, a sleep may be how the code waits for them."""
    _sleep(min(seconds, 0) if link.replay and _is_alone() else seconds)


class _Rerun:
    def __init__(self, data: bytes) -> None:
        self.replay = record.Replay(data)
        self.task_calls = iter(range(1, 1 << 62))
        self.main_thread = _thread.get_ident()
        self.environment = dict(os.environ)

    def stop(self) -> _runner.Task:
        """Have the init swap the top level's grants for the task's, and wait for the task."""
        _stopping.acquire()
        shedding.shed(self.main_thread, self.environment)
        time.sleep = _sleep
        os.write(guest.INIT, b"E")
        os.read(guest.INIT, 1)
        task = _runner.Task(_channel.receive_pair())
        seeds.fix(task.details.get("seed", "").encode())
        link.replay = None
        return task

    def export_state(self, table: bytes, is_final: bool) -> None:
        guest.refuse_in_child()
        if self.replay.stop == (0 if is_final else next(self.task_calls)):
            guest.finish(self.stop(), shedding.join_threads)
        if is_final:
            record.wait(record.PATIENCE if _thread._count() else 0)
            self.fail(0)

    def fail(self, ending: bytes | int) -> NoReturn:
        claim = {"message": "it ended before the point where the task starts"}
        if isinstance(ending, bytes) and (frame := _channel.take(bytearray(ending))) and frame[0] == _channel.RAISED:
            claim = _values.decode(frame[1])
        task = self.stop()
        message = f"the top level did not run the same for the task {task.details['task']}: {claim['message']}"
        if claim.get("error_type") != "memory_limit":
            claim |= {"error_type": "task_error", "message": message, "hint": record.HINT}
        guest.leave(_runner.raised(claim))


def serve(data: bytes) -> NoReturn:
    rerun = _Rerun(data)
    script = _runner.Script(_channel.fields(_channel.receive()[1]))
    sockets.record_if_needed(script.source)
    link.replay = rerun.replay
    _tasks.export_state = rerun.export_state
    time.sleep = _sleep_unless_rerun  # type: ignore[assignment]
    seeds.fix(rerun.replay.seed)
    ending = _runner.answer(script)
    if link.is_child:
        guest.conclude(script, ending, guest.join_threads)
    rerun.fail(ending)
