"""What a sandbox's first process does, from its fork to its answer. Each page that it touches is copied, so the
common path is kept short."""

from __future__ import annotations

import _thread
import os
import sys

from cloche import _calls, _channel, _lazy, _patches, _runner, _sources, _tasks
from cloche._native import link, record, seeds, sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

INIT = 7

relay: Any = None
is_copying = False
"""The fork that is under way makes a copy of the sandbox, and no child."""

_has_ended = False
_exporting = _thread.allocate_lock()


def _move_to(root: str) -> None:
    """Without namespaces, the sandbox's folders are somewhere among the host's, and it can have no socket."""
    _patches.send_http_as_calls()
    _sources.root = sys.path[0] = os.environ["HOME"] = root
    os.environ["TMPDIR"] = f"{os.path.dirname(root)}/tmp"


def _before_fork() -> None:
    global relay
    if not relay and not link.is_child and not is_copying:
        link.has_forked = True
        try:
            loaded = _lazy.load("cloche._native.relay")
        except OSError:  # there is no socket to be had, so the child will have no way to the host
            return
        loaded.open_door()
        relay = loaded


def _in_child() -> None:
    if is_copying:
        return
    if not link.is_child:
        os.close(INIT)
    link.is_child = True
    link.record = link.replay = link.main_thread = None
    seeds.leave_parent()
    if relay:
        relay.leave_parent()
    else:
        link.line = link.Line()


def refuse_in_child() -> None:
    if link.is_child:
        hint = "call it from the first process, or fork inside a task"
        raise _calls.denied("a forked process cannot call a task while the top level is running", hint)


def _export(table: bytes, is_final: bool) -> None:
    global _has_ended
    refuse_in_child()
    with _exporting:
        # Another thread may have got to the end meanwhile.
        if _has_ended and not is_final:
            return
        kept = link.record or record.Record(os.urandom(32))
        if kept.size > record.MAX_SIZE:
            message = "the top level exchanged more than 32 MB with the host, too much for its tasks to start from"
            raise _runner.Refusal("task_error", message, "fetch large data inside a task")
        link.send(kept.frames(is_final) + table)
        link.record, _has_ended = None if is_final else kept, is_final


def join_threads() -> None:
    sys.modules["threading"]._shutdown()


def leave(ending: bytes | int) -> NoReturn:
    if isinstance(ending, int):
        os._exit(ending)
    link.send_last(ending)
    os.write(INIT, b"F")
    while True:
        record.wait()


def conclude(job: _runner.Job, ending: bytes | int, join: Callable[[], None]) -> NoReturn:
    try:
        if "threading" in sys.modules:
            join()
    except Exception as error:
        _lazy._errors.print_error(error)
    finally:
        try:
            _runner.wind_down(job)
        finally:
            leave(ending)


def finish(job: _runner.Job, join: Callable[[], None]) -> NoReturn:
    conclude(job, _runner.answer(job), join)


def serve(preparations: list[Callable[[], object]], load_pages: Callable[[], object]) -> NoReturn:
    if (root := os.getcwd()) not in ("/sandbox", "/home/user"):
        _move_to(root)
    for prepare in preparations:
        prepare()
    # Not in the template, whose own forks would call them.
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
    is_frozen = os.environ.pop("CLOCHE_FROZEN", None)
    os.write(INIT, b"R")
    load_pages()
    kind, payload = _channel.receive()
    if is_frozen:
        seeds.renew(preparations)
    if kind == _channel.RERUN:
        _lazy.load("cloche._native.rerun").serve(payload)
    fields = _channel.fields(payload)
    del payload
    script = _runner.Script(fields)
    details = script.details
    if "live" in details:
        _lazy.load("cloche._native.live").serve(fields, "background" in details)
    seed = details["seed"].encode() if "seed" in details else b""
    if b"task" in script.source or "has_files" in details or "has_neighbours" in details or "has_packages" in details:
        link.record = record.Record(seed := seed or os.urandom(32))
        sockets.record_if_needed(script.source)
    if seed:
        seeds.fix(seed)
    finish(script, join_threads)


def install() -> None:
    link.line.descriptor = _channel.DESCRIPTOR
    _tasks.export_state = _export
