"""JavaScript prints what Node prints, or meets a gap. tools/compare_node.py says where the answers come from."""

import subprocess

import pytest

from support import LIBEXEC, batch
from tools.compare_node import PARTS, compare_grid, compare_programs

needs_deno = pytest.mark.skipif(not (LIBEXEC / "deno").exists(), reason="the build has no Deno")

GAPS = {
    "crypto: more",
    "fs: permissions",
    "language: a long BigInt",
    "module: by a computed name",
    "module: os",
    "path: of Windows",
    "process: memory",
    "regex: the legacy properties",
    "timers: a signal",
    "util: arguments",
    "web: a Blob",
    "web: an encoding",
}
# QuickJS has a truthful answer to these, so it gives that if the run cannot move.
OPTIONAL_GAPS = {
    "assert: a message and a difference",
    "error: a frozen object",
    "error: destructuring and iterating",
    "web: a test for a global",
}
# Node 20 and later Nodes word these in different ways.
OF_ANOTHER_VERSION = {"assert: a difference"}
# Deno may finish reading a file before its loop has looked at the timers.
UNSETTLED_ON_DENO = {"order: after reading a file"}


def unlike_node(engine):
    outcomes = compare_programs(engine)
    excused = OF_ANOTHER_VERSION | (UNSETTLED_ON_DENO if engine == "process" else set())
    return {one.name: one.verdict for one in outcomes if one.verdict != "same" and one.name not in excused}


def test_programs_on_wasm():
    assert unlike_node("wasm") == dict.fromkeys(GAPS, "gap") | dict.fromkeys(OPTIONAL_GAPS, "different")


@needs_deno
@pytest.mark.parametrize("name", ["process", "auto"])
def test_programs_where_there_is_deno(name):
    assert unlike_node(name) == {}


@pytest.mark.parametrize("part", PARTS)
def test_the_grid(part):
    version = subprocess.check_output(["node", "--version"], text=True)
    if part not in {"digits", "collation", "phrases", "parsing"} and not version.startswith("v20."):
        pytest.skip("other versions of Node have other options, time zones and words")
    outcomes = compare_grid("wasm", part, 500)
    assert [one for one in outcomes if one.verdict == "different"] == []
    assert sum(one.verdict == "same" for one in outcomes) > 350


def on(engine, *programs, **fields):
    return batch(*({"code": code, "language": "js", "engine": engine, **fields} for code in programs))


LACKED = {
    "(1).toLocaleString('ar-EG')": "data for the locale ar-EG",
    "(1).toLocaleString('de', { notation: 'compact' })": "compact notation in the locale de",
    "(1).toLocaleString('en', { roundingIncrement: 5 })": "support for the option roundingIncrement: 5",
    "new Date(0).toLocaleString('en', { calendar: 'hebrew' })": "support for the option calendar: hebrew",
    "new Date(0).toLocaleString('de', { timeZone: 'CET', timeStyle: 'full' })": "names for time zones in the locale de",
    "new Intl.DateTimeFormat().formatRange(0, 1)": "Intl.DateTimeFormat.prototype.formatRange",
    "new Intl.Segmenter()": "Intl.Segmenter",
    "process.env.TZ = 'JST-9'": 'time zone named "JST-9", which TZ asks for',
    "'a'.localeCompare('b', 'sv')": "collation for the locale sv",
    "'日'.localeCompare('本')": 'collation for the character "日"',
    "'i'.toLocaleUpperCase('tr')": "rules of case for the locale tr",
    "new WebAssembly.Memory({})": "WebAssembly",
    "Deno.cwd()": "Deno",
    "require('node:' + 'vm')": "module node:vm",
    "await import('stream/' + 'promises')": "module stream/promises",
    "require('fs').watch('.')": "fs.watch",
    "require('os').constants.signals": "os.constants",
    "require('fs').statSync('.', { bigint: true })": "option bigint for a file",
    "process.stdout.cork()": "stream.Writable.cork",
    "new Response('').blob()": "Response.prototype.blob",
}


def test_a_gap_is_named_and_fails_the_run_even_if_it_is_caught():
    envelopes = on("wasm", *(f"try {{ {code} }} catch (e) {{ console.log(e.message) }}" for code in LACKED))
    assert [envelope["stdout"] for envelope in envelopes] == [f"the wasm engine has no {x}\n" for x in LACKED.values()]
    assert [envelope["error"]["message"] + "\n" for envelope in envelopes] == [one["stdout"] for one in envelopes]


def test_a_test_for_what_is_lacked_finds_nothing():
    tests = ["typeof Blob == 'function'", "!!globalThis.Blob", "globalThis.Blob?.name", "Intl.Segmenter ? 1 : 0"]
    envelopes = on("wasm", *(f"Boolean({test})" for test in tests))
    assert [(envelope["success"], envelope["result"]) for envelope in envelopes] == [(True, False)] * len(tests)


@needs_deno
def test_a_run_moves_only_for_what_it_would_show():
    stays = [
        "typeof Deno + typeof window",
        "import { watch } from 'fs'; Buffer.from(new ArrayBuffer(1))",
        "try { const { a } = null } catch (e) { e.name }",
        "const { a } = null",
        "const f = () => f() + 1; f()",
    ]
    moves = ["typeof globalThis['Bl' + 'ob']", "process.version", "try { const { a } = null } catch (e) { e.message }"]
    engines = [envelope["execution"]["engine"] for envelope in on("auto", *stays, *moves)]
    assert engines == ["wasm"] * len(stays) + ["process"] * len(moves)


@pytest.mark.engines
def test_what_the_top_level_returns_is_the_result(engine):
    programs = [
        "return 1, 2; 3",
        "4; return",
        "await 0; for (const n of [5]) if (n) return { n }\n6",
        "if (0) return; 7",
    ]
    assert [envelope["result"] for envelope in on(engine, *programs)] == [2, None, {"n": 5}, 7]
    for envelope in on(engine, "export {}; return", "eval('return')"):
        assert envelope["error"]["exception"] == "SyntaxError"


def test_a_time_zone_is_not_left_for_the_next_run():
    requests = [{"code": "new Date(0).getHours()", "language": "js", "engine": "wasm"} for _ in range(2)]
    requests[0]["env_variables"] = ["TZ=Asia/Tokyo"]
    assert [envelope["result"] for envelope in batch(*requests)] == [9, 0]
