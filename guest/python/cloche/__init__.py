"""What code in a Cloche sandbox can ask of its host."""

from typing import Any

from cloche._calls import Denied, ToolError, acall_tool, call_tool
from cloche._display import display
from cloche._tasks import task

__all__ = ["Denied", "ToolError", "acall_tool", "call_tool", "display", "input", "task"]

input: Any = None
"""The request's input."""
