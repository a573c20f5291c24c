"""What code in a Cloche sandbox can ask of its host."""

from __future__ import annotations

from cloche._calls import Denied, ToolError, acall_tool, call_tool
from cloche._display import display
from cloche._tasks import task

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["Denied", "ToolError", "acall_tool", "call_tool", "display", "input", "task"]

input: Any = None
"""The request's input."""
