"""What code in a Cloche sandbox can ask of its host."""

from typing import Any

from cloche._calls import Denied, ToolError, call_tool, task
from cloche._display import display

__all__ = ["Denied", "ToolError", "call_tool", "display", "input", "task"]

input: Any = None
"""The request's input."""
