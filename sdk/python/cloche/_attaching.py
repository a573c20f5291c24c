"""Going on with a persistent sandbox: the one that this process still has, or else from the disk."""

from __future__ import annotations

import collections
import os

from cloche._call import Call
from cloche._embedded import Embedded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from cloche._async_sandbox import AsyncSandbox
    from cloche._envelope import Envelope
    from cloche._fields import Approve, Path, Tools
    from cloche._live import Live
    from cloche._sandbox import Sandbox

# A sandbox that is paused on `process` is frozen for as long as it is held here. One that is let go keeps its files.
MOST_PAUSED = 32
_paused: collections.OrderedDict[str, Live] = collections.OrderedDict()
_open: dict[str, Any] = {}
os.register_at_fork(after_in_child=_open.clear)


def note_open(live: Live) -> None:
    import weakref

    _paused.pop(live.id, None)
    _open[live.id] = weakref.ref(live, lambda ref, id=live.id: _open.get(id) is ref and _open.pop(id))  # type: ignore[misc]


def note_paused(live: Live) -> None:
    if live.engine == "process":
        _paused[live.id] = live
    while len(_paused) > MOST_PAUSED:
        _paused.popitem(last=False)


def note_deleted(live: Live) -> None:
    _paused.pop(live.id, None)


class Attaching(Call):
    """One that goes on in memory has the tools and the policy that it was opened with."""

    def __init__(self, transport: Embedded, sandbox_id: str) -> None:
        super().__init__()
        self.live: Live | None = _open.get(sandbox_id, lambda: None)()
        self.from_disk = transport.call("attach", sandbox_id.encode())

    def make(self) -> tuple[Envelope, Any]:
        if self.live:
            envelope = self.live.call("resume").make()[0]
            if not envelope.error or envelope.error.error_type != "sandbox_gone":
                return envelope, self.live
        return self.from_disk.make()


def attach(
    sandbox_id: str, *, tools: Tools | None = None, policy: Path | None = None, on_approval: Approve | None = None
) -> Sandbox:
    """Go on with a persistent sandbox. Its `resumed` says what came back: "memory", or only "files"."""
    from cloche._sandbox import Sandbox

    transport = Embedded(policy, tools, on_approval)
    return object.__new__(Sandbox)._begin(transport, Attaching(transport, sandbox_id))


def aattach(
    sandbox_id: str, *, tools: Tools | None = None, policy: Path | None = None, on_approval: Approve | None = None
) -> AsyncSandbox:
    """As attach(), to await."""
    from cloche._async_sandbox import AsyncSandbox

    transport = Embedded(policy, tools, on_approval)
    return object.__new__(AsyncSandbox)._begin(transport, Attaching(transport, sandbox_id))
