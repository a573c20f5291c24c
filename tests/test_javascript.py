import subprocess

import pytest

from support import error, output, result, run

pytestmark = pytest.mark.engines


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("1 + 1", 2),
        ("", None),
        ("const x = 1", None),
        ("sloppy = 4; sloppy", 4),
        ("#!/usr/bin/env node\n3", 3),
        ("await 1; ({ then: (f) => f(2) })", 2),
        ("import path from 'node:path'; path.extname('a.b');", ".b"),
        ("import { join } from 'path'; await 0; join('a', 'b') // done", "a/b"),
        ("export const a = 1", None),
        ("export default { a: 1 }", {"a": 1}),
        ("export default () => 7", 7),
        ("function main() { return 1 }", None),
        ("require.main === module", True),
        ("(await import('node:util')).format('%s', 1)", "1"),
        ("setTimeout(() => {}, 1)", None),
        ("const a = []; setTimeout(() => a.push(1), 5); a", [1]),
        ("const Map = 1, JSON = 2, URL = 3; function process() {}; console.log([1]); [Map, JSON, URL]", [1, 2, 3]),
        ("const depth = (n) => (n ? 1 + depth(n - 1) : 0); depth(10000)", 10000),
        ("import * as assert from 'assert'; assert.deepEqual([1], [1]); 1", 1),
        ("import { callTool, task } from 'cloche'; [typeof callTool, typeof task, typeof call_tool]", ["function"] * 3),
    ],
)
def test_result(code, expected):
    assert result(code, "js") == expected


SAME_AS_NODE = [
    "console.log(1, 'a', null, undefined, -0, 5n, Symbol('s'), [1, , 3], { a: { b: { c: { d: 1 } } } })",
    "class A { x = 1 }; console.log(new A(), A, () => {}, async function f() {}, /a/g, new Date(0), Object.create(null))",
    "const m = new Map([[1, { a: 2 }]]); console.log(m, m.keys(), m.entries(), new Set('ab'), new Set([1]).values())",
    "console.log(Promise.resolve(4), new Promise(() => {}), Buffer.from('hi'), new Uint8Array(2))",
    "const a = { n: 1 }; a.self = a; console.log(a, Array.from({ length: 120 }, (_, i) => i), ['x'.repeat(80), 'y'])",
    "console.log('%s %d %i %f %j %O %%', 'a', 1.5, 2.5, '3', { a: 1 }, [1], 'rest'); console.log(); console.log('%')",
    "console.group('g'); console.log('a\\nb'); console.groupEnd(); console.count(); console.dir({ a: { b: 1 } }, { depth: 0 })",
    "console.log(new URL('https://u:p@bücher.test:443/a/../b?x=1 2#h'), new URLSearchParams({ a: 'é' }).toString())",
    "setTimeout(() => console.log(4), 0); Promise.resolve().then(() => console.log(3));"
    "process.nextTick(() => console.log(2)); console.log(1); setTimeout(() => console.log(5), 20)",
    "let n = 0; const t = setInterval(() => { console.log(++n); n > 2 && clearInterval(t) }, 1); setTimeout(() => 0, 1e6).unref()",
    "const b = Buffer.from('aé€😀'); console.log(['hex', 'base64', 'base64url', 'latin1'].map((e) => b.toString(e)),"
    "b.toString('utf8', 1, 3), Buffer.from('_-8', 'base64url'), Buffer.concat([b, b]).length, Buffer.alloc(2).readUInt16BE())",
    "const d = new TextDecoder(); console.log(d.decode(new Uint8Array([0xe2, 0x82]), { stream: true }),"
    "d.decode(new Uint8Array([0xac, 0xff])), new TextEncoder().encode('\\ud800'), atob('aGk='), btoa('hi'))",
    "const s = structuredClone({ d: new Date(0), m: new Map([[1, new Set([2])]]), u: undefined, b: 1n }); console.log(s);"
    "try { structuredClone(() => {}) } catch (e) { console.log(e.name) }",
    "const assert = require('assert'); for (const f of [() => assert.strictEqual(1, 2), () => assert.deepStrictEqual([1], ['1']),"
    "() => assert.throws(() => {}), () => assert(false, 'no')]) try { f() } catch (e) { console.log(e.name, e.code) }",
    "const { promisify, isDeepStrictEqual, types } = require('util'); promisify(setTimeout)(1, 'v').then(console.log);"
    "console.log(isDeepStrictEqual(new Set([1]), new Set([1])), types.isDate(new Date()))",
    "const E = require('events'); class A extends E.EventEmitter {}; const a = new A(); a.once('x', console.log);"
    "a.emit('x', 1); console.log(a.emit('x', 2))",
    "const c = require('crypto'); console.log(['md5', 'sha1', 'sha256'].map((h) => c.createHash(h).update('a').digest('hex')),"
    "c.createHmac('sha512', 'k').update('a').digest('base64'))",
    "const fs = require('fs'); fs.mkdirSync('a/b', { recursive: true }); fs.writeFileSync('a/b/c', 'é');"
    "fs.appendFileSync('a/b/c', 'x'); fs.renameSync('a/b/c', 'a/d');"
    "console.log(fs.readFileSync('a/d', 'utf8'), fs.statSync('a/d').size, fs.readdirSync('a'), fs.existsSync('a/b/c'));"
    "try { fs.readFileSync('none') } catch (e) { console.log(e.code, e.message) }"
    "fs.promises.readFile('a/d').then((b) => fs.rm('a', { recursive: true }, (e) => console.log(b, e, fs.existsSync('a'))))",
    "require('readline').createInterface({ input: process.stdin }).on('line', console.log).on('close', () => console.log('end'))",
    "let all = ''; process.stdin.on('data', (d) => (all += d)).on('end', () => console.log([all]))",
    "console.log([require('fs').readFileSync(0, 'utf8')])",
    "process.on('exit', (c) => console.log('exit', c)); process.on('unhandledRejection', console.log); Promise.reject(5); 0",
    "const words = ['b', 'Z', 'é', 'A', 'a', 'e', 'f', '_x', 'a10', 'a9', 'a b']; for (const o of [{}, { numeric: true }])"
    "console.log(words.sort((a, b) => a.localeCompare(b, 'en', o)).join())",
    "const c = new AbortController(); c.signal.addEventListener('abort', () => console.log(c.signal.reason.name)); c.abort()",
    "console.log(new TypeError('t').stack.split('\\n')[0], )",
    "for (const o of [{}, { style: 'percent' }, { style: 'currency', currency: 'USD' }, { maximumFractionDigits: 0 }])"
    "console.log([1234567.8915, 1.005, -0.5, 1e21, 1e-7, 10n ** 6n].map((n) => n.toLocaleString('en-US', o)).join(' '))",
]


@pytest.mark.parametrize("code", SAME_AS_NODE, ids=range(len(SAME_AS_NODE)))
def test_prints_what_node_prints(code, tmp_path):
    (tmp_path / "main.cjs").write_text(code)
    node = subprocess.run(["node", "main.cjs"], input="a\nb\n", capture_output=True, text=True, check=True, timeout=60)
    assert node.stdout
    assert output(code, "js", stdin="a\nb\n") == node.stdout


def test_console_table():
    assert output("console.table([{ a: 1 }, { b: 'x' }])", "js").splitlines() == [
        "┌─────────┬───┬─────┐",
        "│ (index) │ a │ b   │",
        "├─────────┼───┼─────┤",
        "│ 0       │ 1 │     │",
        "│ 1       │   │ 'x' │",
        "└─────────┴───┴─────┘",
    ]


@pytest.mark.parametrize(
    "code",
    [
        "function f(a, b) { return a + b }",
        "const f = async (a, b) => a + b",
        "export const f = (a, b) => a + b",
        "import 'fs'; function f(a, b) { return a + b }",
        "module.exports = { f: (a, b) => a + b }",
    ],
)
def test_entry(code):
    assert result(code, "js", entry="f", args=[1, 2]) == 3


@pytest.mark.parametrize("entry", ["g", "class", "f; console.log('ran')"])
def test_an_entry_is_a_name_and_never_code(entry):
    envelope = run("import 'fs'; function f() {}", "js", entry=entry)
    assert "defines no function" in envelope["error"]["message"]
    assert envelope["stdout"] == ""


def test_argv_and_environment():
    got = result("[process.argv.slice(2), process.env.A]", "js", args=["x", 1], env_variables=["A=b=c"])
    assert got == [["x", "1"], "b=c"]


def test_imports_resolve_in_files():
    files = {
        "lib/esm.js": "import { b } from '../common.cjs'; export const a = b + 1",
        "common.cjs": "exports.b = require('./data.json').n",
        "data.json": '{"n": 1}',
        "typed.ts": "export enum E { C = 3 }",
        "node_modules/p/package.json": '{"exports": {".": {"import": "./m.mjs", "require": "./c.js"}}}',
        "node_modules/p/m.mjs": "export default 4",
        "node_modules/p/c.js": "module.exports = 5",
    }
    code = """import { a } from './lib/esm'; import { E } from './typed.js'; import p from 'p';
              [a, E.C, p, require('p'), require('./lib/esm.js').a]"""
    assert result(code, "js", files=files) == [2, 3, 4, 5, 2]


@pytest.mark.parametrize(
    ("code", "error_type", "exception", "line"),
    [
        ("1\nnull.x", "task_error", "TypeError", 2),
        ("1\nlet let", "syntax_error", "SyntaxError", 2),
        ("import 'fs'\n\nlet let", "syntax_error", "SyntaxError", 3),
        ("JSON.parse('{')", "task_error", "SyntaxError", 1),
        ("class Odd extends Error {}\n\nthrow new Odd('x')", "task_error", "Odd", 3),
        ("setTimeout(() => {\n  throw new RangeError('x')\n})", "task_error", "RangeError", 2),
        ("async function f() {\n  throw new Error('x')\n}\nf(); 1", "task_error", "Error", 2),
        ("import 'fs'\nawait 1\nmissing", "task_error", "ReferenceError", 3),
        ("\nrequire('assert').equal(1, 2)", "task_error", "AssertionError", 2),
        ("\nrequire('fs').readFileSync('none')", "task_error", "Error", 2),
        ("const f = () => f() + 1\nf()", "task_error", "RangeError", 1),
        ("let a = []; for (let i = 0; i < 1e6; i++) a = [a]; String(a)", "task_error", "RangeError", None),
        ("import 'left-pad'", "task_error", "Error", None),
        ("await new Promise(() => {})", "task_error", "Error", None),
        ("throw 'text'", "task_error", None, None),
    ],
)
def test_error(code, error_type, exception, line):
    failure = error(code, "js")
    assert (failure["error_type"], failure["exception"], failure["line"]) == (error_type, exception, line)
    assert "cloche:" not in (failure["traceback"] or "")


def test_a_rejection_that_is_handled_later_in_the_turn_is_no_error():
    assert result("const p = Promise.reject(1); await null; await p.catch((n) => n + 1)", "js") == 2


def test_a_script_that_throws_runs_once_and_no_further():
    envelope = run("console.log('a'); setTimeout(() => console.log('b')); throw new SyntaxError('import')", "js")
    assert (envelope["stdout"], envelope["error"]["error_type"]) == ("a\n", "task_error")


@pytest.mark.parametrize(
    ("code", "status"), [("process.exit()", 0), ("process.exit(4)", 4), ("process.exitCode = 2", 2)]
)
def test_exit(code, status):
    envelope = run(code, "js")
    assert (envelope["success"], envelope["execution"]["exit_code"]) == (status == 0, status)


def test_exiting_with_a_default_export_due_fails():
    assert "before its entry returned" in error("export default () => process.exit(0)", "js")["message"]
