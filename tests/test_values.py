import json

import pytest

from support import error, result, run_text, tagged

pytestmark = pytest.mark.engines

COMMON = [
    None,
    [True, 1, -2.5, "é\0😀\u2028", {"": [], "__proto__": 1}],
    2**53 + 1,
    -(10**400),
    tagged("bytes", "AP8="),
    tagged("float", "nan"),
    tagged("float", "-inf"),
    tagged("set", [1, 2]),
    tagged("map", [[1, tagged("set", [])], ["$cloche", 2]]),
    tagged("decimal", "1.10"),
    tagged("table", {"columns": ["a"], "index": [0], "rows": [[1]]}),
    tagged("repr", "<x>"),
]
ECHO = {"python": "import cloche; cloche.input", "js": "cloche.input"}


@pytest.mark.parametrize("language", ECHO)
@pytest.mark.parametrize("value", COMMON, ids=range(len(COMMON)))
def test_round_trip(language, value):
    assert result(ECHO[language], language, input=value) == value


def test_dates():
    moments = [tagged("date", "2026-01-02"), tagged("datetime", "2026-01-02T03:04:05+01:00")]
    assert result(ECHO["python"], input=moments) == moments
    assert result("cloche.input[1]", "js", input=moments) == tagged("datetime", "2026-01-02T02:04:05.000Z")


def test_an_integer_past_pythons_limit_on_digits():
    digits = "7" * 6000
    text = f'{{"code": "import cloche; [cloche.input % 10, len(str(__import__(\'decimal\').Decimal(cloche.input)))]", "input": {digits}}}'
    assert run_text(text)["result"] == [7, 6000]
    assert result("import json; from cloche import _values; len(_values.encode([10**6000]))") == 6003


@pytest.mark.parametrize(
    ("language", "code", "expected"),
    [
        ("python", "a = [1]; a.append(a); a", [1, tagged("repr", "[...]")]),
        ("python", "a = [1]; [a, a]", [[1], [1]]),
        ("python", "{'$cloche': 1}", tagged("map", [["$cloche", 1]])),
        ("python", "{(1, 2): range(2)}", tagged("map", [[[1, 2], tagged("repr", "range(0, 2)")]])),
        ("python", "import collections as c; [c.Counter('aa'), c.namedtuple('P', 'x')(1)]", [{"a": 2}, [1]]),
        ("python", "import dataclasses as d\n@d.dataclass\nclass P:\n  x: bytes\nP(b'')", {"x": tagged("bytes", "")}),
        ("python", "'a\\ud800'", "a\ufffd"),
        ("js", "const a = [1]; a.push(a); a", [1, tagged("repr", "[Circular]")]),
        ("js", "[2 ** 60, 1e21]", [2**60, 1e21]),
        ("js", "({ $cloche: 1 })", tagged("map", [["$cloche", 1]])),
        ("js", "({ a: undefined, b: [, 1] })", {"a": None, "b": [None, 1]}),
        ("js", "new (class P { x = 1 })()", {"x": 1}),
        ("js", "[Buffer.from([0]), new Int16Array([-1]), new URL('a:b')]", [tagged("bytes", "AA=="), [-1], "a:b"]),
        (
            "js",
            "[/a/, new Date(NaN), function f() {}]",
            [tagged("repr", text) for text in ("/a/", "Invalid Date", "[Function: f]")],
        ),
        ("js", "'a\\ud800'", "a\ufffd"),
    ],
)
def test_encoding(language, code, expected):
    assert result(code, language) == expected


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize("language", ECHO)
def test_nesting_up_to_the_limit(language):
    assert result(ECHO[language], language, input=nested(256)) == nested(256)
    assert "256" in error("1", language, input=nested(257))["message"]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "a = []\nfor _ in range(256): a = [a]\na"),
        ("python", "a = 1\nfor _ in range(200): a = {1: a}\na"),
        ("python", "a = ['x' * 1000]\nfor _ in range(60): a = [a, a]\na"),
        ("python", "'€' * 6_000_000"),
        ("js", "let a = []; for (let i = 0; i < 1e5; i++) a = [a]; a"),
        ("js", "let a = ['x'.repeat(1000)]; for (let i = 0; i < 60; i++) a = [a, a]; a"),
        ("js", "'x'.repeat(17e6)"),
    ],
)
def test_a_result_past_a_limit(language, code):
    assert error(code, language)["error_type"] == "result_limit"


@pytest.mark.parametrize("language", ECHO)
def test_a_value_just_within_the_limit(language):
    text = "x" * (16 * 1024 * 1024 - 2)
    assert result(ECHO[language], language, input=text) == text
