"""cloche.run(), envelopes and values."""

import dataclasses
import datetime
import enum
import html.parser
import json
import math
import pickle
import sys
from decimal import Decimal
from pathlib import Path

import numpy
import pandas
import pytest

import cloche
import support
from support import tagged

pytestmark = pytest.mark.sdk

ECHO = "import cloche; cloche.input"


@pytest.mark.engines
def test_an_envelope_has_attributes_and_keys(engine):
    r = cloche.run("print('a'); 6 * 7", engine=engine, id="mine")
    assert (r.success, r.result, r.stdout, r.error, r.id) == (True, 42, "a\n", None, "mine")
    assert r["execution"]["engine"] == r.execution.engine == engine
    assert r.check() is r
    assert repr(r) == "Envelope(success=True, result=42, stdout='a\\n')"
    assert json.loads(json.dumps(r)) == pickle.loads(pickle.dumps(r)) == r
    with pytest.raises(AttributeError, match=r"no field 'reslt'.* result,"):
        _ = r.reslt


def test_a_failure_is_returned_and_check_raises_it():
    r = cloche.run("x = 1\nraise ValueError('\\x1b[2J')")
    assert (r.success, r.error.error_type, r.error.exception, r.error.line) == (False, "task_error", "ValueError", 2)
    with pytest.raises(cloche.RunError, match="task_error: ValueError") as raised:
        r.check()
    assert raised.value.envelope is r
    assert "\x1b" not in str(raised.value) + repr(r)
    assert pickle.loads(pickle.dumps(raised.value)).envelope == r


def test_the_sdks_own_refusals_have_the_librarys_fields():
    ours, theirs = cloche.run("1", policy="missing.toml", id=7), cloche.run("1", nonsense=1, id=7)
    assert ours.error.error_type == theirs.error.error_type == "invalid_request"
    assert "missing.toml" in ours.error.message
    assert ours.id == theirs.id == 7
    for mine, other in ((ours, theirs), (ours.error, theirs.error), (ours.execution, theirs.execution)):
        assert list(mine) == list(other)


def test_the_version_is_the_librarys():
    assert cloche.__version__ in support.cloche("--version").stdout.decode()


@pytest.mark.parametrize(
    "timeout", [0.05, datetime.timedelta(milliseconds=50), "50ms", numpy.float64(0.05), Decimal("0.05")]
)
def test_durations(timeout):
    error = cloche.run("import time; time.sleep(60)", timeout=timeout).error
    assert (error.error_type, "50 ms" in error.message) == ("timeout", True)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"timeout": 0}, "timeout must be"),
        ({"timeout": -1}, "timeout must be"),
        ({"timeout": math.inf}, "timeout must be"),
        ({"timeout": True}, "timeout must be"),
        ({"timout": 1}, 'the nearest is "timeout"'),
        ({"files": {"a": 1}}, "text or"),
        ({"files": {"a": Path("a")}}, "a path as the content"),
        ({"stdin": Path("a")}, "is a path"),
        ({"allowed_hosts": "a.com"}, "allowed_hosts"),
        ({"input": nested(300)}, "nesting"),
        ({"input": nested(5000)}, "nesting"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_fields(fields, said):
    error = cloche.run("1", **fields).error
    assert error.error_type == "invalid_request"
    assert said in error.message


def test_paths_files_and_variables(monkeypatch):
    monkeypatch.setenv("PASSED", "2")
    Path("a::b").mkdir()
    Path("a::b/c").write_text("mounted")
    Path("main.py").write_text(
        "import os, sys\nos.makedirs('output', exist_ok=True)\nopen('output/$cloche', 'w').write('float')\n"
        "open('output/value', 'w').write('nan')\nopen('output/b', 'wb').write(open('b', 'rb').read())\n"
        "open('a::b/c').read(), open('$cloche').read(), sys.stdin.read(), os.environ['SET'], os.environ['PASSED']"
    )
    r = cloche.run(
        file=Path("main.py"),
        allowed_files=[Path("a::b")],
        files={"$cloche": "text", Path("b"): b"\xff\0"},
        stdin=b"in",
        env_variables={"SET": "1", "PASSED": None},
    ).check()
    assert r.result == ["mounted", "text", "in", "1", "2"]
    assert r.files == {"$cloche": "float", "value": "nan", "b": b"\xff\0"}
    assert json.loads(r.to_json())["files"] == {"$cloche": "float", "value": "nan", "b": tagged("bytes", "/wA=")}


def test_a_policy_file_gives_defaults():
    Path("policy.toml").write_text('timeout = "50ms"')
    assert cloche.run("import time; time.sleep(60)", policy=Path("policy.toml")).error.error_type == "timeout"


def test_the_process_engine_has_the_callers_python(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert cloche.run("1").execution.engine == "wasm"
    assert cloche.run("import sys; sys.prefix", engine="process").check().result == sys.prefix


@pytest.mark.engines
def test_output_is_streamed_while_the_code_runs(engine):
    out, err = [], []
    code = "import sys; print('é' * 100000, flush=True); print('e', file=sys.stderr, flush=True); call_tool('seen')"
    r = cloche.run(code, engine=engine, on_stdout=out.append, on_stderr=err.append, tools={"seen": lambda: bool(out)})
    assert (r.result, "".join(out), "".join(err)) == (True, r.stdout, "e\n")


def test_an_exception_in_a_listener_ends_the_run_and_is_raised():
    with pytest.raises(ZeroDivisionError):
        cloche.run("print(1, flush=True)\nwhile True: pass", timeout=3600, on_stdout=lambda text: 1 / 0)


VALUES = [
    None,
    True,
    -0.5,
    "é\0\n😀",
    2**64,
    -(7**9000),
    10**5000,
    b"\0\xff",
    {1, 2},
    {(1, 2), frozenset({3})},
    {1: "a", (2, 3): [b"b"]},
    {"$cloche": "bytes", "value": "AA=="},
    datetime.datetime(2024, 2, 29, 1, 2, 3, 4),
    datetime.datetime(2024, 2, 29, tzinfo=datetime.UTC),
    datetime.date(2024, 2, 29),
    Decimal("1.10"),
    [math.inf, -math.inf],
    nested(250),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_values_go_there_and_back(value):
    back = cloche.run(ECHO, input=value).check()
    assert type(back.result) is type(value)
    assert back.result == value
    assert repr(back).startswith("Envelope(")


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    y: tuple = ()


def test_other_values_become_the_nearest():
    cycle = [1]
    cycle.append(cycle)
    pairs = [
        ((1, range(2)), [1, [0, 1]]),
        (Point(1), {"x": 1, "y": []}),
        (Colour.RED, "red"),
        (Path("a/b"), "a/b"),
        (bytearray(b"a"), b"a"),
        ("\ud800", "\ufffd"),
        (numpy.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        (
            [numpy.float32(0.5), numpy.int8(3), numpy.bool_(True), numpy.array(2), numpy.str_("s")],
            [0.5, 3, True, 2, "s"],
        ),
        (numpy.array(["2024-01-02", "NaT"], "datetime64[ns]"), [datetime.datetime(2024, 1, 2), None]),
        (cycle, [1, "[...]"]),
        (1j, "1j"),
    ]
    assert cloche.run(ECHO, input=[given for given, _ in pairs]).check().result == [wanted for _, wanted in pairs]
    assert math.isnan(cloche.run(ECHO, input=math.nan).result)


def test_javascripts_values():
    code = "[new Map([[1, 2n ** 70n]]), new Set([1]), new Date(0), cloche.input instanceof Uint8Array]"
    assert cloche.run(code, language="js", input=b"a").result == [
        {1: 2**70},
        {1},
        datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC),
        True,
    ]


def test_a_table_is_a_data_frame(monkeypatch):
    frame = pandas.DataFrame({"n": [2**60, 2], "x": [0.5, math.nan], "s": ["a", "b"]}, index=["p", "q"])
    pandas.testing.assert_frame_equal(cloche.run(ECHO, input=frame).result, frame)
    few = frame[["s"]]
    with monkeypatch.context() as patch:
        table = cloche.run(ECHO, input=few).to_json()
        patch.setitem(sys.modules, "pandas", None)
        r = cloche.run("import cloche, json; cloche._values.decode(cloche.input)['result']", input=table.encode())
        assert r.result == {"columns": ["s"], "index": ["p", "q"], "rows": [["a"], ["b"]]}
        assert "<table" in r._repr_html_()
    pandas.testing.assert_frame_equal(cloche.run(ECHO, input=r.result).result, few)


def forged(value):
    return cloche.run("import cloche, json; cloche._values._Tagged(json.loads(cloche.input))", input=json.dumps(value))


@pytest.mark.parametrize(
    "value",
    [
        tagged("date", "0000-01-01"),
        tagged("decimal", "many"),
        tagged("set", [{"a": 1}]),
        tagged("map", [[{}, 1]]),
        tagged("table", {}),
        tagged("table", {"columns": ["a"], "index": [1, 2], "rows": 0}),
        tagged("table", {"columns": 5, "rows": [[1]]}),
    ],
)
@pytest.mark.parametrize("has_pandas", [True, False])
def test_a_value_that_python_cannot_hold_stays_tagged(value, has_pandas, monkeypatch):
    if not has_pandas:
        monkeypatch.setitem(sys.modules, "pandas", None)
    r = forged(value).check()
    assert r.result == json.loads(r.to_json())["result"] == value
    assert "cloche" in r._repr_html_()


@pytest.mark.engines
def test_a_long_integer_is_exact_both_ways(engine):
    numbers = [7**n * sign for n in (700, 5000, 150_000) for sign in (1, -1)] + [1 << 420_000, (1 << 420_000) - 1]
    numbers += [10**130_000, 10**130_000 - 1]
    code = "import cloche; [cloche.input, [hex(n) for n in cloche.input]]"
    echoed, seen = cloche.run(code, input=numbers, engine=engine, timeout="2m").check().result
    assert (list(map(hex, echoed)), seen) == (list(map(hex, numbers)),) * 2


def test_a_long_integer_is_never_left_to_int(monkeypatch):
    """It is quadratic, and only Python's limit on digits, which a program may lift, would stop it."""
    limit = sys.get_int_max_str_digits()
    monkeypatch.setattr(cloche._values, "_scan", None)
    sys.set_int_max_str_digits(0)
    try:
        assert cloche._values.parse("[" + "9" * 5000 + "]") == [10**5000 - 1]
    finally:
        sys.set_int_max_str_digits(limit)


@pytest.mark.engines
def test_what_would_be_read_for_longer_than_the_timeout_is_refused(engine):
    forge = "import cloche; cloche._values._digits = lambda _: '7' * 15_000_000; long = [[10**700]]\n"
    wide = "cloche._values._Tagged({'$cloche': 'table', 'value': {'rows': [[''] * 250_000]}})"
    calls = []
    with cloche.Sandbox(engine=engine, timeout="10s", tools={"take": lambda n: calls.append(1)}) as box:
        for code in (forge + "long", wide):
            error = box.run(code).error
            assert (error.error_type, "with timeout" in error.hint) == ("result_limit", True)
        assert "more than is left of the timeout" in box.run("call_tool('take', {'n': long})").error.message
        assert (box.run("len(long).__str__()").result, calls) == ("1", [])


def test_keys_that_collide_stay_tagged():
    same = [n * (2**61 - 1) for n in range(40_000)]
    for value in (
        tagged("set", same),
        tagged("map", [[[key], 0] for key in same]),
        tagged("table", {"index": [[key, 0] for key in same], "rows": [[] for _ in same]}),
        tagged("set", [10**700, tagged("decimal", "1")]),
    ):
        assert cloche._values.untag([value, tagged("set", [1])]) == [value, {1}]
    assert cloche._values.untag(tagged("set", list(range(200_000)))) == set(range(200_000))
    assert cloche._values.untag(tagged("set", [tagged("set", [[1], 2])])) == {frozenset([(1,), 2])}


def test_a_tables_labels_may_have_levels():
    index = pandas.MultiIndex.from_tuples([("b", 2), ("a", 1), ("b", 1), (None, 3)])
    frame = pandas.DataFrame([[1, 2]] * 4, index, pandas.MultiIndex.from_tuples([("x", "min"), ("x", "max")]))
    back = cloche.run(ECHO, input=frame).result
    pandas.testing.assert_frame_equal(back, frame)
    assert back.sort_index().loc["b"].index.tolist() == [1, 2]
    ragged = cloche._values.untag(tagged("table", {"index": [[1], [1, 2, 3]], "rows": [[0], [0]]}))
    assert ragged.index.tolist() == [(1,), (1, 2, 3)]


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))


def test_a_notebook_gets_pictures_and_tables_but_none_of_the_guests_markup():
    markup = '"></pre></iframe><script>a()</script><b onclick="a()">'
    code = """
import cloche, sys
text, table = cloche.input
print(text); print(text, file=sys.stderr)
for mime in ("text/html", "image/svg+xml", "text/markdown", "application/javascript", "image/png"):
    cloche.display(text, mime)
table
"""
    good = cloche.run(code, input=[markup, pandas.DataFrame({markup: [markup, [markup]]}, index=[markup, 1])]).check()
    bad = cloche.run("import cloche; raise ValueError(cloche.input)", input=markup)
    elements = Page(good._repr_html_() + bad._repr_html_() + cloche.run(ECHO, input=markup)._repr_html_()).elements
    assert {tag for tag, _ in elements} == {"div", "pre", "iframe", "img", "table", "tr", "th", "td", "code"}
    assert {name for _, attributes in elements for name in attributes} == {"style", "class", "src", "sandbox", "srcdoc"}
    [frame] = [attributes for tag, attributes in elements if tag == "iframe"]
    assert frame["sandbox"] == ""
    assert "default-src 'none'" in frame["srcdoc"].removesuffix(markup)
    sources = [attributes["src"].partition(";")[0] for tag, attributes in elements if tag == "img"]
    assert sources == ["data:image/svg+xml", "data:image/png"]
