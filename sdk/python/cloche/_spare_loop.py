"""Event loops for the async tools of a caller that waits without one.

They last, since an async client that a tool keeps is tied to the loop that it was first used on.
"""

import asyncio
import os
import threading

from cloche import _callbacks

_loops: dict[tuple[int, int], asyncio.AbstractEventLoop] = {}


def get() -> asyncio.AbstractEventLoop:
    # An async tool that calls run() blocks its loop, so the tools of that run need another.
    key = (os.getpid(), len(_callbacks.waiting.get()))
    if key not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=loop.run_forever, name="cloche-loop", daemon=True).start()
        else:
            loop.close()
    return _loops[key]
