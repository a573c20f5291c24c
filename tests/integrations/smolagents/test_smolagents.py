import os
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from smolagents import ChatMessage, CodeAgent, Model, Tool, tool
from smolagents.memory import ActionStep

import cloche
from adapting import check_types, run_snippet
from cloche.smolagents import ClocheExecutor


class Scripted(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = list(steps)

    def generate(self, messages, **settings):
        return ChatMessage(role="assistant", content=f"Thought: next.\n<code>\n{self.steps.pop(0)}\n</code>")


@tool
def add(a: int, b: int = 1) -> int:
    """Add.

    Args:
        a: One.
        b: The other.
    """
    return a + b


def agent_of(*steps, tools=(), agent=None, **settings):
    executor = ClocheExecutor(**settings)
    return CodeAgent(list(tools), Scripted(*steps), executor=executor, max_steps=len(steps), **(agent or {}))


def steps_of(agent):
    return [step for step in agent.memory.steps if isinstance(step, ActionStep)]


def test_the_page(capsys):
    run_snippet("smolagents", model=Scripted("cents = price('tea')", "final_answer(cents * 3)"))
    assert capsys.readouterr().out.endswith("\n960\n")


def test_types():
    check_types("smolagents", "--follow-untyped-imports", "--untyped-calls-exclude", "smolagents")


@pytest.mark.engines
def test_steps_share_variables_and_tools_run_here(engine):
    steps = "x = add(given, b=2); print('x is', x); x * 2", "final_answer([x, add({'a': x})])"
    with agent_of(*steps, tools=[add], engine=engine) as agent:
        assert agent.run("Go.", additional_args={"given": Decimal("1.5")}) == [Decimal("3.5"), Decimal("4.5")]
    assert steps_of(agent)[0].observations == "Execution logs:\nx is 3.5\nLast output from code snippet:\n7.0"


@pytest.mark.engines
def test_the_model_sees_an_error_and_what_was_printed_before(engine):
    with agent_of(
        "print('before')\nx = 1\n1 / 0", "add(1, 2, 3)", "add('a')", "final_answer(x)", tools=[add], engine=engine
    ) as agent:
        assert agent.run("Go.") == 1
    divided, miscalled, failed, _ = steps_of(agent)
    assert divided.observations == "Execution logs:\nbefore\n"
    assert "ZeroDivisionError" in divided.error.message
    assert "line 3" in divided.error.message
    assert "add() takes these arguments" in miscalled.error.message
    assert "can only concatenate" in failed.error.message


@pytest.mark.engines
@pytest.mark.parametrize("caught", ["Exception", "BaseException"])
def test_no_except_swallows_the_answer(engine, caught):
    with agent_of(f"try:\n    final_answer(1)\nexcept {caught}:\n    final_answer(2)", engine=engine) as agent:
        assert agent.run("Go.") == 1


def test_an_exit_is_no_answer():
    with agent_of("import sys; sys.exit(0)", "final_answer(answer={'a': 1})") as agent:
        assert agent.run("Go.") == {"a": 1}


def test_the_code_is_not_in_this_process(monkeypatch):
    monkeypatch.setenv("PRIVATE", "hidden")
    Path("private").write_text("hidden")
    code = "import os; final_answer([os.getpid(), os.environ.get('PRIVATE'), os.path.exists(path)])"
    with agent_of(code) as agent:
        pid, *seen = agent.run("Go.", additional_args={"path": Path("private").resolve()})
    assert pid != os.getpid()
    assert seen == [None, False]


def test_a_timeout_keeps_the_state_and_a_lost_interpreter_is_restarted():
    steps = "x = 1\nwhile True: pass", "print(x); import os; os._exit(1)", "final_answer([add(given), 'x' in dir()])"
    with agent_of(*steps, tools=[add], cpu=1) as agent:
        assert agent.run("Go.", additional_args={"given": 1}) == [2, False]
    spun, ended, _ = steps_of(agent)
    assert spun.error.message.startswith("cpu_limit")
    assert ended.observations == "Execution logs:\n1\n"
    assert "are lost, but the files are still there" in ended.error.message


def test_state_lasts_between_runs_until_cleanup():
    agent = agent_of("x = 1; final_answer(0)", "final_answer(x)", "final_answer('x' in dir())")
    assert [agent.run("Go."), agent.run("Go.", reset=False)] == [0, 1]
    agent.cleanup()
    with agent:
        assert agent.run("Go.") is False


def test_tables_images_and_figures_cross():
    given = {"frame": pd.DataFrame({"n": [1, 2]}), "picture": Image.new("RGB", (4, 2), "red")}
    plot = "import matplotlib.pyplot as plt; final_answer(plt.figure(figsize=(2, 1), dpi=50))"
    with agent_of("final_answer([frame * 2, picture.rotate(90, expand=True)])", plot, timeout=100) as agent:
        frame, picture = agent.run("Go.", additional_args=given)
        assert agent.run("Go.").to_raw().size == (100, 50)
    assert frame["n"].tolist() == [2, 4]
    assert (picture.size, picture.getpixel((0, 0))) == ((2, 4), (255, 0, 0))


def test_an_image_that_is_too_large_or_no_png_is_refused():
    large = "from PIL import Image; final_answer(Image.new('1', (8000, 8000)))"
    with agent_of(large, "final_answer({'$cloche.png': b'GIF89a'})", "final_answer(1)") as agent:
        assert agent.run("Go.") == 1
    assert "pixels" in steps_of(agent)[0].error.message
    assert "cannot identify" in steps_of(agent)[1].error.message


def test_the_terminal_gets_no_control_codes_from_a_step(capsys):
    steps = "print(chr(27) + '[2J'); chr(27) + '[3J'", "raise ValueError(chr(27) + '[4J')", "final_answer(1)"
    with agent_of(*steps) as agent:
        agent.run("Go.")
    shown = capsys.readouterr().out
    for code in ("[2J", "[3J", "[4J"):
        assert f"\\x1b{code}" in shown
        assert f"\x1b{code}" not in shown


def test_an_irreversible_tool_waits_for_approval():
    class Refund(Tool):
        name, description, output_type = "refund", "Refund an order.", "string"
        inputs = {"order": {"type": "integer", "description": "Its number."}}  # noqa: RUF012

        @cloche.tool(effect="irreversible")
        def forward(self, order):
            refunded.append(order)
            return "done"

    refunded = []
    settings = {"tools": [Refund()], "on_approval": lambda request: request.arguments == {"order": 2}}
    with agent_of("refund(1)", "final_answer(refund(2))", **settings) as agent:
        assert agent.run("Go.") == "done"
    assert steps_of(agent)[0].error.message.startswith("denied")
    assert refunded == [2]


def test_a_managed_agent_takes_only_what_it_declares():
    with agent_of("final_answer(n * 7)", agent={"name": "helper", "description": "Helps."}) as helper:
        steps = "call_tool('helper', task='Go.', max_steps=999)", "final_answer(helper('Go.', {'n': 6}))"
        with agent_of(*steps, agent={"managed_agents": [helper]}) as agent:
            assert "42" in agent.run("Go.")
    assert "no argument 'max_steps'" in steps_of(agent)[0].error.message


def test_bad_settings_end_the_run_before_the_model_is_asked():
    agent = agent_of("final_answer(1)", timeuot=1)
    with pytest.raises(cloche.RunError, match="timeout"):
        agent.run("Go.")
    assert agent.model.steps == ["final_answer(1)"]


def test_on_a_supervisor(supervisor):
    with cloche.Client() as client:
        with agent_of("x = given + 1", "final_answer(x)", "final_answer(given)", client=client) as agent:
            assert agent.run("Go.", additional_args={"given": 1}) == 2
            client.attach(client.list_sandboxes()[0].sandbox_id).close()
            assert agent.run("Go.") == 1
        assert client.list_sandboxes() == []
        with pytest.raises(ValueError, match="cannot call the tools in this process: add"):
            agent_of("1", tools=[add], client=client).run("Go.")
