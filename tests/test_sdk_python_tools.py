"""Functions as tools, and their stubs."""

import asyncio
import contextvars
import dataclasses
import datetime
import enum
import functools
import math
import sqlite3
import sys
import threading
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NotRequired, Optional, TypedDict

import pytest

import cloche

pytestmark = pytest.mark.sdk


def add(a: int, b: int = 2) -> int:
    """Add two numbers."""
    return a + b


async def shout(text: str) -> str:
    await asyncio.sleep(0)
    return text.upper()


@pytest.mark.engines
def test_tools_in_a_list_or_a_dict(engine):
    code = "call_tool('add', a=1), call_tool('shout', text='a')"
    assert cloche.run(code, tools=[add, shout], engine=engine).result == [3, "A"]
    tools = {"add": lambda a: a + 2, "shout": lambda text: shout(text)}
    assert cloche.run(code, tools=tools, engine=engine).result == [3, "A"]


def test_builtins_methods_and_callable_objects():
    class Counter:
        def __call__(self, n: int):
            return n + 1

        def twice(self, n: "int"):
            return 2 * n

    tools = {"sqrt": math.sqrt, "next": Counter(), "twice": cloche.tool(effect="read")(Counter().twice)}
    assert (
        cloche.run("call_tool('sqrt', x=4), call_tool('next', n=1), call_tool('twice', n=1)", tools=tools).result
        == [2] * 3
    )
    assert cloche.describe_tools(tools).count("(n: int)") == 2


@pytest.mark.parametrize("tools", [add, "add", [1], {"a": 1}, {1: add}, [lambda: 1]])
def test_what_is_not_a_tool(tools):
    with pytest.raises(TypeError, match="tool"):
        cloche.run("1", tools=tools)


@pytest.mark.parametrize(
    ("tools", "said"),
    [
        ([cloche.tool(effect="other")(add)], "effect must be"),
        ([cloche.tool(timeout=-1)(add)], "timeout must be"),
        ([add, add], "already has"),
        ({"a b": add}, "name"),
    ],
)
def test_the_library_refuses_a_tool(tools, said):
    error = cloche.run("1", tools=tools).error
    assert (error.error_type, said in error.message) == ("invalid_request", True)


@pytest.mark.parametrize("error", [KeyError("k"), SystemExit(3), asyncio.CancelledError(), ValueError("\0\ud800")])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_exception_becomes_a_tool_error(error, is_async):
    def fail():
        raise error

    async def fail_later():
        raise error

    failure = cloche.run("call_tool('f')", tools={"f": fail_later if is_async else fail}).error
    assert failure.exception == "ToolError"
    assert type(error).__name__ in failure.message


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclasses.dataclass
class Line:
    item: str
    size: Size = Size.SMALL
    parts: "list[Line]" = dataclasses.field(default_factory=list)


class Address(TypedDict):
    town: str
    floor: NotRequired[int]


class Place(NamedTuple):
    x: int
    y: int


def tool_of(annotation, seen):
    def take(value):
        seen.append(value)

    take.__annotations__ = {"value": annotation}
    return take


@pytest.mark.parametrize(
    ("annotation", "good", "wanted", "bad"),
    [
        (int, "2.0", 2, "True"),
        (int, "10**400", 10**400, "1.5"),
        (float, "float('inf')", math.inf, "'1'"),
        (bytes, "b'a'", b"a", "'a'"),
        (Optional[str], "None", None, "1"),  # noqa: UP045
        (int | float, "1.5", 1.5, "None"),
        (int | Size, "'l'", Size.LARGE, "'m'"),
        (Literal["a", 1], "1", 1, "2"),
        (Annotated[list[int], "note"], "(1, 2)", [1, 2], "[1, 'a']"),
        (set[int], "{1}", {1}, "{'a'}"),
        (tuple[int, str], "[1, 'a']", (1, "a"), "[1]"),
        (tuple[int, ...], "[1, 2]", (1, 2), "{}"),
        (dict[str, int], "{'a': 1}", {"a": 1}, "{1: 1}"),
        (dict[int, bytes], "{1: b'a'}", {1: b"a"}, "{'a': b'a'}"),
        (dict, "{'$cloche': 1}", {"$cloche": 1}, "b'a'"),
        (datetime.date, "'2024-01-02'", datetime.date(2024, 1, 2), "'soon'"),
        (Decimal, "__import__('decimal').Decimal('1.10')", Decimal("1.10"), "1.1"),
        (Path, "'a'", Path("a"), "1"),
        (Line, "{'item': 'tea', 'size': 'l'}", Line("tea", Size.LARGE), "{'size': 'l'}"),
        ("Address", "{'town': 'Ely'}", {"town": "Ely"}, "{'town': 'Ely', 'x': 1}"),
        (Place, "[1, 2]", Place(1, 2), "[1, 'a']"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arguments_are_checked_and_converted(annotation, good, wanted, bad):
    seen = []
    tools = [tool_of(annotation, seen)]
    stubs = cloche.describe_tools(tools)
    assert cloche.run(f"{stubs}\ntake({good})\ntake({bad})", tools=tools).error.exception == "ToolError"
    assert (seen, type(seen[0])) == ([wanted], type(wanted))
    cloche.run(cloche.describe_tools(tools, "ts"), language="ts").check()


def test_what_a_partial_has_bound_is_hidden_and_fixed():
    def orders(customer, limit=1, **rest):
        """A customer's orders."""
        return customer

    tools = [functools.partial(orders, customer="c-17")]
    assert "c-17" not in cloche.describe_tools(tools)
    assert "A customer's orders." in cloche.describe_tools(tools)
    assert cloche.run("call_tool('orders')", tools=tools).result == "c-17"
    assert "no argument 'customer'" in cloche.run("call_tool('orders', customer='c-18')", tools=tools).error.message


def test_only_a_read_tool_lets_a_run_be_retried():
    for tool, retries in ((add, 0), (cloche.tool(add), 0), (cloche.tool(effect="read")(add), 2)):
        assert cloche.run("call_tool('add', a=1) / 0", tools=[tool], max_retries=2).execution.retries == retries


def test_a_tools_timeout():
    release = threading.Event()
    tools = {"slow": cloche.tool(timeout=0.05)(lambda: release.wait(60))}
    assert "took more than 50 ms" in cloche.run("call_tool('slow')", tools=tools).error.message
    release.set()


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_overlap(is_async):
    barrier = asyncio.Barrier(4) if is_async else threading.Barrier(4, timeout=30)
    code = "await Promise.all([0, 1, 2, 3].map(() => callTool('meet')))"
    assert sorted(cloche.run(code, language="js", tools={"meet": barrier.wait}).check().result) == [0, 1, 2, 3]


def test_tasks_call_tools_from_the_librarys_threads():
    code = """
import { task } from "cloche";
const part = task({ name: "part" }, (a) => callTool("add", { a }));
task({ name: "main" }, async () => (await Promise.all([1, 2, 3].map((a) => part(a)))).map((r) => r.result));
"""
    assert cloche.run(code, language="js", tools=[add]).check().result == [3, 4, 5]


def test_an_inline_tool_runs_on_the_callers_thread():
    database = sqlite3.connect(":memory:")
    tools = {"sql": cloche.tool(inline=True)(lambda query: database.execute(query).fetchall())}
    assert cloche.run("call_tool('sql', query='select 7')", tools=tools).check().result == [[7]]
    database.close()


def test_a_tool_has_the_callers_context():
    user = contextvars.ContextVar("user")
    user.set("u-1")

    async def later():
        return user.get()

    tools = {"now": lambda: user.get(), "later": later}
    code = "call_tool('now'), call_tool('later')"
    assert cloche.run(code, tools=tools).result == asyncio.run(cloche.arun(code, tools=tools)).result == ["u-1"] * 2


@pytest.mark.parametrize("kind", ["thread", "inline", "async", "blocking async"])
def test_a_tool_may_run_code_itself(kind):
    code = "import cloche; cloche.input and 1 + call_tool('down', n=cloche.input - 1)"

    def down(n):
        return cloche.run(code, input=n, tools=tools).check().result

    async def awaiting(n):
        return (await cloche.arun(code, input=n, tools=tools)).check().result

    async def blocking(n):
        return down(n)

    tools = {"down": {"thread": down, "inline": cloche.tool(inline=True)(down), "async": awaiting}.get(kind, blocking)}
    assert down(3) == 3


def test_stubs_read_well():
    assert cloche.describe_tools([add]) == (
        'def add(a: int, b: int = 2) -> int:\n    """Add two numbers."""\n    return call_tool("add", a=a, b=b)\n'
    )
    assert "async function add(args: { a: number; b?: number }): Promise<number> {" in cloche.describe_tools(
        [add], "TypeScript"
    )
    with pytest.raises(ValueError, match="cobol"):
        cloche.describe_tools([add], "cobol")


def awkward(name: str, when: datetime.date = datetime.date.min, *, limit: int = None, last: bool, **others: int):  # noqa: RUF013
    r'''Ends a comment */, has """ and \n in it.

    And ends in "quotes"'''
    return [name, when.year, limit, last, others]


@pytest.mark.engines
def test_awkward_stubs_work_as_written(engine):
    tools = {"shop.find-it": awkward, "list": lambda: [1], "class": add, "7": tool_of(list[Address], [])}
    wanted = [["n", 1, None, True, {"x": 1}], [1], 3]
    python = (
        cloche.describe_tools(tools) + "shop_find_it('n', last=True, x=1), list_(), class_(1), shop_find_it.__doc__"
    )
    *results, description = cloche.run(python, tools=tools, engine=engine).check().result
    assert results == wanted
    assert description.split() == awkward.__doc__.split()
    calls = "[await shop_find_it({name: 'n', last: true, x: 1}), await list(), await class_({a: 1})]"
    typescript = cloche.describe_tools(tools, "typescript") + calls
    assert cloche.run(typescript, language="ts", tools=tools, engine=engine).check().result == wanted


def test_annotations_that_cannot_be_read_take_anything():
    seen = []
    assert cloche.run("call_tool('take', value=1)", tools=[tool_of("NotDefined[", seen)]).success
    assert cloche.run("call_tool('take', value=2)", tools=[tool_of(sys.modules, seen)]).success
    assert seen == [1, 2]
