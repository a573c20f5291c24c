"""An executor for smolagents: `CodeAgent(..., executor=ClocheExecutor())`."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from cloche import _adapting, _display, _tags, _tools
from cloche import _smolagents_guest as guest
from cloche._envelope import RunError

with _adapting.needing("smolagents"):
    from smolagents.local_python_executor import (
        DEFAULT_MAX_LEN_OUTPUT,
        CodeOutput,
        InterpreterError,
        PythonExecutor,
    )
    from smolagents.utils import truncate_content

if TYPE_CHECKING:
    from collections.abc import Callable

    from smolagents.tools import Tool
    from typing_extensions import Self, Unpack

    from cloche._client import Client
    from cloche._envelope import Envelope
    from cloche._fields import Approve, Duration, Fields, Path
    from cloche._sandbox import Sandbox

__all__ = ["ClocheExecutor"]

_FINAL = "final_answer"
_PREPARE = f"""_smolagents = {{"__name__": "smolagents"}}
exec(compile({inspect.getsource(guest)!r}, "<smolagents>", "exec"), _smolagents)
_smolagents["prepare"](globals())"""
_TAKE_ANSWER = '_smolagents["take_answer"]()'
# The step's own timeout bounds a tool, which may be a whole agent.
_TOOL_TIMEOUT = "24h"


def _invoke(tool: Tool, arguments: dict[str, Any]) -> Any:
    # A tool's __call__ and an agent's take more than they declare, which is not the guest's to set.
    if unknown := arguments.keys() - tool.inputs.keys():
        raise TypeError(f"it has no argument {min(unknown)!r}, only: {', '.join(tool.inputs) or 'none'}")
    return tool(**{name: guest.unpack(value) for name, value in arguments.items()})


def _mark_of(tool: Tool) -> dict[str, Any]:
    """What @cloche.tool said of its function."""
    return dict(getattr(getattr(tool, "forward", None), "_cloche_mark", {}))


def _for_sandbox(tool: Tool) -> Callable[..., Any]:
    def call(**arguments: Any) -> Any:
        return guest.pack(_invoke(tool, arguments))

    mark = _mark_of(tool)
    mark["timeout"] = mark.get("timeout") or _TOOL_TIMEOUT
    marked: Callable[..., Any] = _tools.tool(**mark)(call)
    return marked


def _printable(value: Any) -> Any:
    """The agent prints it, to a terminal."""
    try:
        text = str(value)
    except ValueError:  # an integer with too many digits
        return _display.brief(value)
    return value if _display.inert(text) == text else _display.inert(text)


class ClocheExecutor(PythonExecutor):
    """Runs an agent's steps in one live sandbox, and its tools in this process. The keywords are cloche.Sandbox's.

    With `client` the sandbox is on that supervisor, and the agent can have no tool but final_answer.
    """

    def __init__(
        self,
        *,
        client: Client | None = None,
        policy: Path | None = None,
        on_approval: Approve | None = None,
        idle_timeout: Duration | None = None,
        max_print_outputs_length: int = DEFAULT_MAX_LEN_OUTPUT,
        **fields: Unpack[Fields],
    ) -> None:
        settings = {"language": "python", "policy": policy, "on_approval": on_approval, "idle_timeout": idle_timeout}
        self._boxes = _adapting.Renewable(client, {**settings, **fields})
        self._max_logs = max_print_outputs_length
        self._tools: dict[str, Tool] = {}
        self._variables: dict[str, Any] = {}
        self._prepared: tuple[Sandbox, int] | None = None
        # CodeAgent looks here for what a failed step printed.
        self.state = {"_print_outputs": ""}

    def send_variables(self, variables: dict[str, Any]) -> None:
        self._variables.update(variables)
        self._prepared = None

    def send_tools(self, tools: dict[str, Tool]) -> None:
        """Open the sandbox, so that a fault in the settings ends the run before the model is asked."""
        hosted = {name: tool for name, tool in tools.items() if name != _FINAL}
        if hosted and self._boxes.client:
            raise ValueError(
                f"a supervisor cannot call the tools in this process: {', '.join(hosted)}\n"
                "hint: leave out client, or name tools in the token's policy, which the code reaches by call_tool()"
            )
        if _FINAL in tools and _mark_of(tools[_FINAL]):
            raise ValueError("final_answer runs after the step, where the settings of @cloche.tool would not hold")
        if hosted != {name: tool for name, tool in self._tools.items() if name != _FINAL}:
            # A sandbox's tools are fixed when it opens.
            self._boxes.end()
            self._boxes.settings["tools"] = {name: _for_sandbox(tool) for name, tool in hosted.items()} or None
        self._tools, self._prepared = dict(tools), None
        try:
            self._prepare()
        except RunError as error:
            if not _adapting.is_lost(error.envelope):
                raise
            self._boxes.end()
            self._prepare()

    def _prepare(self) -> Sandbox:
        box = self._boxes.get()
        if self._prepared != (box, self._boxes.restarts):
            # A table becomes a DataFrame only where pandas has been imported.
            if any(_tags.is_a(value, "pandas", "DataFrame", "Series") for value in self._variables.values()):
                box.run("__import__('pandas'); None").check()
            variables = {name: guest.pack(value) for name, value in self._variables.items()}
            tools = {name: list(tool.inputs) for name, tool in self._tools.items()}
            box.run(_PREPARE, input={"variables": variables, "tools": tools}).check()
            self._prepared = box, self._boxes.restarts
        return box

    def _result(self, box: Sandbox, envelope: Envelope) -> Any:
        if not envelope.success:
            raise InterpreterError(self._boxes.explain(box, envelope))
        return envelope.result

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        box = self._boxes.get()
        try:
            self._prepare()
        except RunError as error:
            raise InterpreterError(self._boxes.explain(box, error.envelope)) from None
        envelope = box.run(code_action)
        printed = _display.inert(_adapting.add_line(envelope.stdout, envelope.stderr))
        logs = self.state["_print_outputs"] = truncate_content(printed, self._max_logs)
        has_answered = _FINAL in self._tools and any(output.mime == guest.ANSWERED for output in envelope.outputs)
        if not has_answered or _adapting.is_lost(envelope):
            return CodeOutput(_printable(self._result(box, envelope)), logs, is_final_answer=False)
        arguments = self._result(box, box.run(_TAKE_ANSWER))
        return CodeOutput(_invoke(self._tools[_FINAL], arguments), logs, is_final_answer=True)

    def cleanup(self) -> None:
        """End the sandbox. The agent calls this on leaving its `with` block. A later run opens another."""
        self._prepared = None
        self._boxes.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup()
