import pytest

from support import batch, error, result

pytestmark = pytest.mark.engines


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("const n: number = 4; n", 4),
        ("'text' as string", "text"),
        ("interface A {}", None),
        ("const n = <number>(<unknown>5); const same = <T>(x: T) => x; same(n)", 5),
        ("import type { A } from './none'; import path from 'path'; path.sep", "/"),
        ("const n: number = await Promise.resolve(1); n + 1", 2),
        ("export default (input: { n: number }): number => input.n", 9),
        (
            "const twice = (f: any) => (x: number) => f(f(x)); class A { @twice m(x: number) { return x + 1 } }; new A().m(0)",
            2,
        ),
        ("/** @jsx h */ const h = (tag: string, props: object) => [tag, props]; <a b={1} />", ["a", {"b": 1}]),
        ("const s: string = 'é😀'; s.length", 3),
    ],
)
def test_result(code, expected):
    assert result(code, "ts", input={"n": 9}) == expected


def test_a_syntax_error_has_its_line():
    failure = error("type A = 1\n\nconst x: = 2", "ts")
    assert (failure["error_type"], failure["line"]) == ("syntax_error", 3)
    assert "const x: = 2" in failure["traceback"]


def test_every_frame_is_mapped_to_the_source():
    failure = error("type A = {\n  a: 1\n}\n\nfunction f(): never {\n\n  throw new Error('x')\n}\n\n\nf()", "ts")
    assert failure["line"] == 7
    assert "main.ts:11:" in failure["traceback"]


def test_an_imported_file_is_mapped_too():
    failure = error("import './a'", "ts", files={"a.ts": "interface A {\n}\n\nthrow new Error('x')"})
    assert "/sandbox/a.ts:4:" in failure["traceback"]


def test_source_that_kills_the_compiler_costs_only_its_own_run():
    bomb, after = batch({"code": "[" * 5_000_000, "language": "ts"}, {"code": "1 as number", "language": "ts"})
    assert bomb["error"]["error_type"] == "crashed"
    assert after["result"] == 1
