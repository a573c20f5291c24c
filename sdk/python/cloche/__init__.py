"""Run untrusted code in a sandbox.

>>> import cloche
>>> cloche.run("6 * 7", timeout=2).result
42
"""

# A first result should cost less than Python's own start. So the modules that a plain run needs import nothing that
# Python has not loaded already, typing included, and the rest are loaded when they are asked for.
from cloche._envelope import Envelope, RunError
from cloche._run import arun, run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche import ray as ray
    from cloche._async_files import AsyncWatch
    from cloche._async_sandbox import AsyncSandbox
    from cloche._attaching import aattach, attach
    from cloche._client import Client
    from cloche._files import Watch
    from cloche._live import Snapshot
    from cloche._process import AsyncProcess, Process
    from cloche._review import Change
    from cloche._sandbox import Sandbox
    from cloche._stubs import describe_tools
    from cloche._tools import tool
else:
    _MODULES = {
        "AsyncProcess": "_process",
        "AsyncSandbox": "_async_sandbox",
        "AsyncWatch": "_async_files",
        "Change": "_review",
        "Client": "_client",
        "Process": "_process",
        "Sandbox": "_sandbox",
        "Snapshot": "_live",
        "Watch": "_files",
        "aattach": "_attaching",
        "attach": "_attaching",
        "describe_tools": "_stubs",
        "tool": "_tools",
    }

    def __getattr__(name: str) -> object:
        if name == "ray":
            return __import__("cloche.ray", fromlist=["map"])
        if name not in _MODULES:
            raise AttributeError(f"module 'cloche' has no attribute {name!r}")
        value = globals()[name] = getattr(__import__(f"cloche.{_MODULES[name]}", fromlist=[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"
__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncWatch",
    "Change",
    "Client",
    "Envelope",
    "Process",
    "RunError",
    "Sandbox",
    "Snapshot",
    "Watch",
    "aattach",
    "arun",
    "attach",
    "describe_tools",
    "run",
    "tool",
]
