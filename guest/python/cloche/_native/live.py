"""What a live sandbox's first process does: one job after another, each of them code or a fork."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
import sys

from cloche import _channel, _interrupts, _lazy, _live, _runner, _sources, _values
from cloche._native import guest, link, record, seeds, template

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_PAUSE_STEP = 0.001
_MOST_PAUSE_STEPS = 1000
_NULL = _channel.frame(_channel.RETURNED, b"null")


def _store(data: bytes) -> int:
    """Return a file with these contents and no name."""
    try:
        descriptor = os.memfd_create("stdin")
    except (OSError, AttributeError):  # it is refused where nothing would count its memory
        path = f"{os.path.dirname(_sources.root)}/tmp/.stdin-{os.urandom(8).hex()}"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(path)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        os.lseek(descriptor, 0, os.SEEK_SET)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _place_input(descriptor: int) -> int:
    """As descriptor 0, unless the code has closed that and a file of its own has taken the number."""
    return os.dup2(descriptor, 0) if os.get_inheritable(0) else descriptor


def _count_descriptors() -> int:
    """0 before Linux 6.2, and without namespaces."""
    try:
        return os.stat("/proc/self/fd").st_size
    except OSError:
        return 0


def _finish_and_await_pause() -> None:
    """The init drops what is unread once it has stopped us. A read before that could take half of a late reply."""
    continued: list[object] = []
    previous = _signal.signal(_signal.SIGCONT, lambda *_: continued.append(None))
    os.write(guest.INIT, b"F")
    for _ in range(_MOST_PAUSE_STEPS):
        if continued:
            break
        record.wait(_PAUSE_STEP)
    _signal.signal(_signal.SIGCONT, _signal.SIG_DFL if previous is None else previous)


class _Sandbox:
    def __init__(self, has_background: bool) -> None:
        self.background: Any = _lazy.load("cloche._native.background") if has_background else None
        self.output = [os.dup(1), os.dup(2)]
        self.no_input = os.open("/dev/null", os.O_RDONLY)
        self.own_descriptors = _count_descriptors()
        self.given_seed: str | None = None
        self.seed = b""
        self.copies = 0
        self.inheritance: Any = None
        self.may_get_replies = False

    def add_packages(self, folder: str) -> None:
        for name, first in (("PATH", f"{folder}/bin"), ("PYTHONPATH", folder)):
            os.environ[name] = ":".join(filter(None, [first, os.environ.get(name)]))
        sys.path_importer_cache.clear()
        template.add_sites([folder])

    def prepare(self, details: dict[str, Any]) -> None:
        if (seed := details.get("seed")) != self.given_seed and seed is not None:
            self.given_seed, self.seed = seed, seed.encode()
            seeds.fix(self.seed)
        if self.inheritance:
            self.inheritance.claim()
            self.inheritance = None
            seeds.fix(self.seed)
        if "new_packages" in details:
            self.add_packages(details["new_packages"])

    def mend_descriptors(self) -> None:
        """Code that opens a standard stream by its number closes it too."""
        for number, original in enumerate((self.no_input, *self.output)):
            try:
                os.get_inheritable(number)
            except OSError:
                os.dup2(original, number)

    def has_open_files(self) -> bool:
        """It is much quicker to learn than which objects are files."""
        if self.own_descriptors and _count_descriptors() == self.own_descriptors:
            return False
        try:
            return any(os.path.isfile(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd") if name != "0")
        except OSError:
            return True

    def run_code(self, call: _live.Call, stdin: int) -> bytes:
        call.stdin = _place_input(stdin)
        if not self.background:
            link.line.resume()
        ending = _runner.answer(call)
        if link.is_child or isinstance(ending, int):
            guest.conclude(call, ending, guest.join_threads)
        if "signal" in sys.modules:
            _signal.alarm(0)  # or it would go off in the runner, or in a later call
        self.mend_descriptors()
        _live.wind_down(call, self.has_open_files)
        self.may_get_replies = not self.background and link.line.suspend()
        return ending

    def fork(self) -> bytes | None:
        """None in the copy."""
        _place_input(self.no_input)
        self.copies += 1
        self.inheritance = _lazy.load("cloche._native.copying").fork()
        if not self.inheritance:
            return _NULL
        if self.background:
            self.background.become_copy()
        self.seed = self.seed and b"%b/%d" % (self.seed, self.copies)
        return None

    def answer(self, fields: list[bytes]) -> bytes | None:
        call = (self.background or _live).Call(fields)
        details = call.details
        self.prepare(details)
        if "fork" in details:
            return self.fork()
        stdin = _store(fields[5]) if len(fields) > 5 and fields[5] else self.no_input
        fields.clear()
        try:
            return self.run_code(call, stdin)
        finally:
            if stdin != self.no_input:
                os.close(stdin)

    def serve(self, fields: list[bytes]) -> None:
        try:
            ending = self.answer(fields)
        except _runner.Refusal as refusal:
            ending = _runner.raised(refusal.claim)
        except OSError as error:
            if not self.background and not link.line.writing.locked():
                raise
            message = f"the call cannot start: {_values.describe(error, str)}"
            ending = _runner.raised({"error_type": "task_error", "message": message, "hint": _hint_for(error)})
        if ending is None:
            return
        if self.background:
            self.background.answer(ending)
            return
        link.line.write(ending)
        if self.may_get_replies:
            self.may_get_replies = False
            _finish_and_await_pause()
        else:
            os.write(guest.INIT, b"F")


def _hint_for(error: OSError) -> str:
    if error.errno == _lazy.load("errno").ENOSPC:
        return "remove some files, or raise the limit on scratch space with --disk"
    return "close the files that earlier calls have left open"


def serve(fields: list[bytes], has_background: bool) -> NoReturn:
    _live.begin()
    link.main_thread = _thread.get_ident()
    if not has_background:
        link.line.suspend()
    sandbox = _Sandbox(has_background)
    while True:
        sandbox.serve(fields)
        fields = sandbox.background.await_job() if has_background else _channel.receive_run()
        _interrupts.has_come = _interrupts.is_pending = False
