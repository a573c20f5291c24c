"""What is JavaScript's own in a live sandbox, on QuickJS and on Deno."""

import time

import pytest

import cloche

pytestmark = [pytest.mark.engines, pytest.mark.sdk]
on_deno = pytest.mark.engines("process")


@pytest.fixture
def notes():
    return []


@pytest.fixture
def box(engine, notes):
    def slow(value):
        time.sleep(0.2)
        return value

    tools = {"note": lambda text: notes.append(text), "slow": slow}
    with cloche.Sandbox(language="javascript", engine=engine, tools=tools) as sandbox:
        yield sandbox


def value(box, code, **fields):
    envelope = box.run(code, **fields)
    assert envelope.success, envelope.error
    return envelope.result


def failure(box, code, **fields):
    envelope = box.run(code, **fields)
    assert not envelope.success
    assert envelope.execution.state == "kept", envelope.error
    return envelope.error


DECLARATIONS = [
    "let a = N",
    "const a = N",
    "var a = N",
    "let z, a = N, y;",
    "const z = N, /* , */ a = (z)",
    "const { p: [, a = N], ...z } = { p: [] }",
    "let [{ a }] = [{ a: N }]",
    "if (true) { try { var a = N } finally {} }",
    "for (var a = 0; a < N; a++);",
    "for (var [a] of [[N]]) {}",
    "function a() {}\na = N",
    "class a {}\na = N",
    "export const a = N",
    "import { vN as a } from './numbers.js'",
]


@pytest.mark.parametrize("prefix", ["", "await 0;\n", "'use strict';", "import 'fs';"])
def test_declarations_last_and_can_be_made_again_in_any_form(box, prefix):
    numbers = "".join(f"export const v{number} = {number};" for number in range(50))
    value(box, "function read() { return a }", files={"numbers.js": numbers})
    for number, declaration in enumerate(DECLARATIONS[::-1] + DECLARATIONS * 2, 1):
        value(box, prefix + declaration.replace("N", str(number)))
        assert value(box, "[a, read()]") == [number, number], declaration


@pytest.mark.parametrize("prefix", ["", "await 0;"])
def test_a_function_sees_what_a_later_call_defines(box, prefix):
    code = "const k = 1, twice = () => 2 * k; let n = 0; function f() { return g() + twice() + n++ }"
    assert value(box, f"{prefix}{code}; const first = f(); function g() {{ return 10 }} first") == 12
    assert value(box, f"{prefix}const k = 100; function g() {{ return 1000 }} [f(), n]") == [1201, 2]


def test_the_result_is_that_of_a_run(box, engine):
    for code in [
        "1; const a = 2",
        "1; let a = 2; class B {} function c() {}",
        "await 1; var a = 2",
        "let a = 5; let b\n[a, b]",
        "let a = 1; { let a = 2 } for (let a of [3]); a",
        "const f = () => {}; let g = function () {}; class H {} [f.name, g.name, H.name]",
        "await 0; function f(a) { return a } String(f)",
        "function f() { return this === undefined } await 0; f()",
        "'use strict'; function f() { return this === undefined } await 0; f()",
        "import 'fs'; function f() { return this === undefined } f()",
        "import 'fs'",
        "import a from 'path'; const b = a.join('import',\n'x'); b",
        "const b = a.sep;\nimport a from\n'path'\nb // import 'x'",
        "import path from 'path'; [path.basename(import.meta.filename), import.meta.main]",
        "export default (1, 2)",
        "export default function () { return 7 }",
        "export default async function named() { return await 8 }",
        "const f = () => 9; export { f as default }",
        "#!/usr/bin/env node\nconst a = `const ${1}`; a // let",
        "const crypto = require('crypto'), name = 'n', URL = 'u'; [crypto.randomUUID().length, name, URL]",
        "const seen = []; setTimeout(() => seen.push(1), 5); setImmediate(() => seen.push(0)); seen.length",
    ]:
        assert value(box, code) == cloche.run(code, language="javascript", engine=engine).check().result, code


def test_a_constant_is_constant(box):
    value(box, "const a = 1; let b = 1; class C {}")
    for code in ["a = 2", "const d = 1; d++"]:
        assert failure(box, code).exception == "TypeError"
    assert value(box, "b = 2; C = 3; let b2; [a, b, C]") == [1, 2, 3]
    assert value(box, "let b; b") is None


def test_an_error_leaves_every_name_usable(box):
    value(box, "const kept = 1; let also = 2")
    for declaration in ["const a = missing", "let b = missing", "class c extends missing {}"]:
        assert failure(box, f"{declaration}; const kept = 0; let also = 0").exception == "ReferenceError"
    assert value(box, "[typeof a, typeof b, typeof c, kept, also]") == ["undefined"] * 3 + [1, 2]
    assert value(box, "const a = 1; let b = 2; class c {} a + b") == 3
    assert failure(box, "kept = 5").exception == "TypeError"
    names = [f"n{number}" for number in range(100)]
    failure(box, f"missing; let {', '.join(names)}")
    assert set(value(box, f"[{', '.join(f'typeof {name}' for name in names)}]")) == {"undefined"}
    failure(box, "const kept = (() => { for (;;); })()", timeout=0.3)
    assert value(box, "kept") == 1


def test_a_variable_hides_a_built_in_and_does_not_replace_it(box):
    for code in ["const crypto = require('crypto')", "import crypto from 'crypto'", "let crypto = require('crypto')"]:
        value(box, code)
        assert value(box, "[crypto.randomUUID().length, crypto === globalThis.crypto]") == [36, False]
    assert value(box, "function crypto() { return 1 } crypto()") == 1


def test_a_syntax_error_runs_nothing(box):
    for code in [
        "const a = 1;\nlet = = 2",
        "let a = 1;\nlet a = 2",
        "import 'fs'; var a;\nexport 1",
        "import 'fs'\nvar a = =",
        "a = 1;\n)",
    ]:
        error = failure(box, code)
        assert (error.error_type, error.line) == ("syntax_error", 2), code
    assert value(box, "typeof a") == "undefined"


def test_imports_last_and_follow_their_module(box):
    assert failure(box, "import './count.js'").message == "Cannot find module './count.js'"
    failure(box, "import './count.js'", files={"count.js": "export let = ="})
    files = {"count.js": "export let n = await 0; export default () => ++n"}
    value(box, "import bump, { n as count } from './count.js'; import * as path from 'node:path'", files=files)
    assert value(box, "bump(); [count, path.join('a', 'b')]") == [1, "a/b"]
    assert value(box, "import { n as count } from './count.js'; count") == 1
    assert (
        value(box, "const count = 5; (await import('./later.ts')).x + count", files={"later.ts": "export const x = 1"})
        == 6
    )
    assert "'absent'" in failure(box, "import { absent } from './count.js'").message


def test_typescript_keeps_the_imports_that_it_does_not_use(box):
    files = {"shapes.ts": "export interface Shape { sides: number }\nexport const square: Shape = { sides: 4 }"}
    code = (
        "import { Shape, square, type Shape as S } from './shapes';\nimport * as path from 'path';\nenum E { A = 3 } 7"
    )
    assert value(box, code, language="typescript", files=files) == 7
    assert value(box, "[square.sides, path.sep, E.A]") == [4, "/", 3]
    assert value(box, "const shape: Shape = square; shape", language="typescript") == {"sides": 4}
    code = "import fs from 'fs';\nconst text = `import class from 'x'`;\ntype T = 1;\nthrow new Error(text)"
    assert failure(box, code, language="typescript").line == 4
    assert value(box, "typeof fs.readFileSync") == "function"


def test_each_call_has_its_own_input_arguments_and_entry(box):
    value(box, "function add(a, b) { return a + b }", env_variables=["KEPT=1"])
    assert value(box, "const mul = async (a, b) => a * b", entry="mul", args=[3, 4]) == 12
    assert value(box, "0", entry="add", args=[3, 4]) == 7
    code = "[cloche.input, process.argv.slice(2), process.env.KEPT]"
    assert value(box, code, input={"a": 1}, args=["x"]) == [{"a": 1}, ["x"], "1"]
    assert value(box, code) == [None, [], "1"]
    assert value(box, "export default (x) => x + 1", input=1) == 2
    assert value(box, "import 'fs'; 5") == 5


@pytest.mark.parametrize(
    "code",
    [
        "require('fs').readFileSync(0, 'utf8')",
        "let text = ''; for await (const part of process.stdin) text += part; text",
        "const lines = []; for await (const l of require('readline').createInterface({ input: process.stdin })) lines.push(l); lines.join()",
    ],
)
def test_each_call_has_its_own_standard_input(box, code):
    value(box, "0", stdin="unread")
    for text in ["", "one", "two" * 50000, ""]:
        assert value(box, code, stdin=text) == text


def test_a_stack_shows_the_lines_of_earlier_calls(box):
    value(box, "type A = 1;\n\n\nfunction inner(): never {\n  throw new Error('deep');\n}", language="typescript")
    value(box, "await 0;\nconst outer = () => { inner() }")
    error = failure(box, "let a;\n\n\n\n\n\nouter()")
    assert error.line == 7
    frames = error.traceback.splitlines()[1:]
    assert "main.ts#1:5:" in frames[0]
    assert "main.js#2:2:23" in frames[1]
    assert "main.js#3:7:" in frames[2]


def test_exiting_ends_only_the_call(box):
    value(box, "let n = 0")
    for code in [
        "n++; try { process.exit() } finally { n = -100 }",
        "setInterval(() => n = -100, 200); await 0; n++; try { process.exit(0) } catch { n = -100 }",
        "setTimeout(() => { n++; new Promise(() => process.exit()); n = -100 }); 5",
    ]:
        assert value(box, code) is None
    for code in ["process.exit(3)", "process.exitCode = 3"]:
        envelope = box.run(f"process.on('exit', (status) => console.log(status)); {code}")
        assert (envelope.error.error_type, envelope.execution.exit_code, envelope.stdout) == ("task_error", 3, "3\n")
        assert "status 3" in envelope.error.message
    assert value(box, "await new Promise((done) => setTimeout(done, 300)); n") == 3


def test_a_task_is_denied(box):
    error = failure(box, "cloche.task({ name: 'a' }, () => 1)")
    assert (error.error_type, error.message) == ("denied", "a task cannot be declared in a live sandbox")


@pytest.mark.parametrize("ending", ["throw new Error('x')", "Promise.reject(new Error('x'))"])
def test_an_error_drops_what_the_call_had_left_to_do(box, notes, ending):
    code = """globalThis.late = [];
        setInterval(() => late.push("interval"), 100);
        require("timers/promises").setTimeout(100).then(() => late.push("sleep"));
        callTool("slow", { value: 1 }).then(() => late.push("reply"));"""
    assert failure(box, code + ending).message == "x"
    failure(box, "Promise.resolve().then(() => callTool('note', { text: 'late' })); missing")
    assert value(box, "[await callTool('slow', { value: 2 }), late]") == [2, []]
    assert notes == []


def test_a_later_call_cannot_revive_one_that_has_ended(box):
    assert "nothing is left" in failure(box, "await new Promise((done) => globalThis.revive = done); 1").message
    assert value(box, "revive(); await new Promise((done) => setTimeout(done, 10)); 2") == 2


@pytest.mark.parametrize(
    "code",
    [
        "await new Promise((done) => setTimeout(done, 1e6))",
        "setInterval(() => n, 10)",
        "for (;;) await callTool('slow', { value: 1 })",
        "(function again() { setImmediate(again) })()",
        "for (;;) try { for (;;); } catch {}",
        "await callTool('note', { text: '' }); for (;;);",
        "setTimeout(() => { for (;;); })",
        "for (const _ of [1, 2]) (async () => { for (;;) await 0 })()",
        "require('./spin.js')",
    ],
)
def test_a_timeout_keeps_the_sandbox(box, code):
    value(box, "let n = 0", files={"spin.js": "for (;;);"})
    for count in [1, 2]:
        assert failure(box, f"n++; {code}", timeout=0.5, cpu=10).error_type == "timeout"
        assert value(box, "await callTool('note', { text: '' }); await new Promise(setImmediate); n") == count


def test_random_numbers_go_on_from_a_seed(engine):
    def draw():
        with cloche.Sandbox(language="javascript", engine=engine, seed=1) as box:
            return [value(box, "Math.random()") for _ in range(3)]

    numbers = draw()
    assert len(set(numbers)) == 3
    assert draw() == numbers


@on_deno
@pytest.mark.parametrize(
    "code",
    [
        "require('http').createServer().listen(8123)",
        "Deno.serve({ port: 8123, onListen() {} }, () => new Response())",
        "require('child_process').spawn('sleep', ['100'])",
        "await new Deno.Command('sleep', { args: ['100'] }).output()",
        "new Worker('data:text/javascript,setInterval(() => {}, 1000)', { type: 'module' })",
    ],
)
def test_what_an_interrupted_call_started_holds_up_no_other(box, code):
    value(box, "0")
    for _ in range(2):
        assert failure(box, code, timeout=1).error_type == "timeout"
        assert box.run("setTimeout(console.log, 300, 'waited')", timeout=20).check().stdout == "waited\n"


@on_deno
def test_a_command_has_its_own_folder_input_and_variables(box):
    value(box, "require('fs').mkdirSync('sub'); process.chdir('/tmp'); process.env.OWN = '1'")
    done = box.exec('pwd; cat; echo "$A$OWN$NO_COLOR $HOME" >&2; exit 4', cwd="sub", stdin="in", env=["A=a"])
    assert (done.stdout, done.stderr, done.execution.exit_code) == ("/sandbox/sub\nin", "a /sandbox\n", 4)
    assert box.exec('pwd; cat; echo "[$A]"').stdout == "/sandbox\n[]\n"
    assert value(box, "process.env.A") is None
    assert box.exec("kill -TERM $$").execution.exit_code == 143


@on_deno
def test_a_command_that_cannot_start_says_why(box):
    done = box.exec(["no-such-program"])
    assert (done.execution.exit_code, done.stderr) == (127, "no-such-program: command not found\n")
    box.write_file("plain", "text")
    assert box.exec(["./plain"]).execution.exit_code == 126
    error = box.exec(["true"], cwd="absent").error
    assert (error.error_type, error.message) == (
        "task_error",
        "the command cannot run in /sandbox/absent: there is no such folder",
    )


@on_deno
def test_an_interrupt_kills_a_commands_group_and_no_earlier_child(box):
    box.exec("sleep 100 & echo $! > earlier").check()
    done = box.exec("sleep 100 & echo $! > later; wait", timeout=1)
    assert (done.error.error_type, done.execution.state) == ("timeout", "kept")
    alive = "for f in earlier later; do grep -qs '^State:.[RS]' /proc/$(cat $f)/status && echo $f; done"
    assert box.exec(alive).stdout == "earlier\n"
    assert value(box, "1") == 1
