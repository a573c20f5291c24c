"""What is Deno's own about JavaScript on the process engine. The rest is in the tests that every engine shares."""

import os
from pathlib import Path

import pytest

import support
from support import LIBEXEC

pytestmark = pytest.mark.skipif(not (LIBEXEC / "deno").exists(), reason="the build has no Deno")

TASK = "import { task } from 'cloche';\n"
ECHO = 'tools.t = { command = ["cat"], effect = "write" }'


def run(code, language="js", **fields):
    return support.run(code, language, engine="process", **fields)


def result(code, language="js", **fields):
    return support.result(code, language, engine="process", **fields)


def error(code, language="js", **fields):
    return support.error(code, language, engine="process", **fields)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("new Intl.NumberFormat('de').format(1234.5)", "1.234,5"),
        (
            "await Deno.writeTextFile('a', 'b'); [Deno.cwd(), require('fs').readdirSync('.')]",
            ["/sandbox", ["a", "main.js"]],
        ),
        ("new Response(new Blob(['a']).stream().pipeThrough(new TransformStream())).text()", "a"),
        ("import { gzipSync, gunzipSync } from 'zlib'; String(gunzipSync(gzipSync('a')))", "a"),
        ("import { DatabaseSync } from 'node:sqlite'; new DatabaseSync(':memory:').prepare('select 1 a').get().a", 1),
        ("require('child_process').execSync('ls /proc/self/fd').toString().split('\\n')", ["0", "1", "2", "3", ""]),
        ("require('child_process').spawn('true')", None),
        ("(await fetch('data:,a')).text()", "a"),
        ("var crypto = 1, name = 2, self = 3, localStorage = 4; [crypto, name, self, localStorage]", [1, 2, 3, 4]),
        ("addEventListener('unhandledrejection', (e) => e.preventDefault()); Promise.reject(1); 2", 2),
    ],
)
def test_result(code, expected):
    assert result(code) == expected


def test_arguments_and_variables_reach_deno_and_its_children():
    code = "[Deno.args, Deno.env.get('A'), String(require('child_process').execSync('echo $A'))]"
    assert result(code, args=["x"], env_variables=["A=1"]) == [["x"], "1", "1\n"]


@pytest.mark.parametrize(
    ("opening", "file"),
    [
        ("const threads = require('worker_threads');", "__filename"),
        ("import threads from 'worker_threads';", "new URL(import.meta.url)"),
    ],
)
def test_a_program_starts_itself_as_a_worker(opening, file):
    code = f"""{opening}
    if (threads.isMainThread) new Promise((done) => new threads.Worker({file}, {{ workerData: 2 }}).on('message', done));
    else threads.parentPort.postMessage(threads.workerData * 2)"""
    assert result(code) == 4


@pytest.mark.parametrize(
    "code",
    [
        "1; var a = 2; function f() {}",
        "1; if (false) 2",
        "1; if (true) 2\nelse 3",
        "1; {}; ;",
        "1; { 2; let a }",
        "outer: for (const n of [1, 2]) { for (;;) { n; continue outer } }",
        "1; while (false);",
        "let n = 0; do n++; while (n < 3)",
        "try { 1; throw 0 } catch { 2 } finally { 3 }",
        "try { 1; if (false) 2 } catch {}",
        "switch (1) { case 1: 'a'; case 2: 'b'; break; default: 'c' }",
        "(function () {})",
        "(1, 2) // last",
        "let a = 1\na\n++a",
    ],
)
@pytest.mark.parametrize("opening", ["await 0;", "import 'cloche';"])
def test_a_rewritten_program_has_the_value_that_v8_gives_the_plain_one(opening, code):
    assert result(opening + code) == result("0;" + code)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("await (Promise.resolve(1))", 1),
        ("for await (const n of [Promise.resolve(2)]) n", 2),
        ("#!/usr/bin/env node\nawait 0; sloppy = 3", 3),
        ("'use strict'; await 0; (function () { return this })()", None),
        ("function f() { return a }; var a = 4; await 0; [globalThis.f(), new Function('return a')()]", [4, 4]),
    ],
)
def test_a_script_that_awaits(code, expected):
    assert result(code) == expected


LOOP = "let n = 0; for (let i = 0; i < 3; i++) n += i;"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("n; var a = 1; const b = 2; class C {} // last", 3),
        ("var a = n; globalThis.a", 3),
        ("n; function f() {}", 3),
        ("(0, eval)('n')", 3),
        ("new Function('return n')()", 3),
        ("(() => {}).constructor('return n')()", 3),
        ("require('vm').runInThisContext('n')", 3),
        ("new Error().stack.split('main.js')[1]", ":1:48"),
    ],
)
def test_a_script_that_loops_cannot_tell_that_it_is_in_a_block(code, expected):
    assert result(f"{LOOP} {code}") == expected


def test_a_script_that_loops_keeps_its_directive_its_entry_and_its_syntax():
    assert error(f"'use strict'; {LOOP} sloppy = 1")["exception"] == "ReferenceError"
    assert result(f"{LOOP} const f = () => n", entry="f") == 3
    assert error(f"{LOOP} }} {{")["error_type"] == "syntax_error"


@pytest.mark.parametrize("language", ["js", "ts"])
def test_a_script_that_loops_may_have_a_hashbang(language):
    assert result(f"#!/usr/bin/env node\n{LOOP} n", language) == 3


def test_strings_and_numbers_are_printed_as_in_node():
    code = """console.log('a', 1.5, -0, NaN, 1e21, '%d', ''); console.log('%d%%', 2, 3); console.log(1, '');
    console.log('é'.repeat(7000))"""
    assert run(code)["stdout"] == f"a 1.5 -0 NaN 1e+21 %d \n2% 3\n1 \n{'é' * 7000}\n"


def test_the_time_zone_is_utc_without_a_variable():
    code = "[process.env.TZ ?? null, Intl.DateTimeFormat().resolvedOptions().timeZone, new Date(0).getHours()]"
    assert result(code) == [None, "UTC", 0]
    assert result(code, env_variables=["TZ=Asia/Tokyo"]) == ["Asia/Tokyo", "Asia/Tokyo", 9]


def test_the_parser_loads_whatever_the_code_has_declared():
    code = "const Object = 1, RegExp = 2, String = 3; import('./broken.mjs').catch((error) => error.stack)"
    assert "broken.mjs:2:" in result(code, files={"broken.mjs": "\nlet = = 1"})


def test_there_is_a_node_command():
    assert result("String(require('child_process').execFileSync('bash', ['-c', 'env node -p 1+1']))") == "2\n"


def test_the_entry_of_a_script_that_awaits():
    assert result("const n = await 1; const f = (a) => a + n", entry="f", args=[2]) == 3


@pytest.mark.parametrize(
    ("code", "place"),
    [("await 0; missing", "1:10"), ("import 'cloche'\n1; Deno.readFileSync('none')", "2:9"), ("\nassert(0)", "2:1")],
)
def test_a_traceback_has_only_the_users_own_places(code, place):
    traceback = error(code)["traceback"]
    assert [line for line in traceback.splitlines() if " at " in line] == [f"    at /sandbox/main.js:{place}"]
    assert "ext:" not in traceback


def test_fetch_takes_and_gives_denos_own_types(site):
    code = f"""const body = new FormData(); body.set('a', 'b');
    const response = await fetch(new Request('{site.url}/', {{ method: 'POST', body }}));
    const copy = response.clone();
    [response instanceof Response, response.body instanceof ReadableStream, copy.url, await copy.text()]"""
    *kinds, text = result(code, allowed_hosts=[site.host])
    assert kinds == [True, True, f"{site.url}/"]
    assert "multipart/form-data" in text


def test_a_seed_fixes_random_numbers():
    code = """const node = require('crypto');
    [Math.random(), crypto.randomUUID(), crypto.getRandomValues(new Uint8Array(40)), node.randomBytes(9), node.randomInt(2 ** 40)]"""
    first = result(code, seed=1)
    assert result(code, seed=1) == first
    for other in (result(code, seed=2), result(code)):
        assert all(ours != theirs for ours, theirs in zip(first, other, strict=True))


def test_an_object_may_display_itself():
    code = """const shown = (bundle) => ({ [Symbol.for('Jupyter.display')]: () => bundle });
    cloche.display(shown({ 'text/plain': 'a', 'text/html': '<b>' }));
    cloche.display(shown(Promise.resolve({ 'image/png': 'AP8=' })))"""
    assert run(code)["outputs"] == [{"mime": "text/html", "data": "<b>"}, {"mime": "image/png", "data": "AP8="}]


def test_a_small_limit_gets_a_small_heap():
    code = "let kept; for (let i = 0; i < 1e7; i++) kept = { i, next: i % 1e5 ? kept : null }; 1"
    assert result(code, ram="24MB") == 1
    tasks = f"const f = task({{ name: 'f', ram: '24MB' }}, () => {{ {code} }});"
    assert result(f"{TASK}{tasks} task({{ name: 'main' }}, () => f().success)")


def test_garbage_is_collected_under_a_small_limit():
    assert result("const kept = []; for (let i = 0; i < 2e7; i++) kept[i % 1000] = { i }; 1", ram="64MB") == 1


def test_a_task_sees_what_the_top_level_drew_and_was_told():
    code = f"""{TASK}const drawn = [Math.random(), crypto.randomUUID(), await callTool('t', {{ at: performance.now() }})];
    const look = task({{ name: 'look' }}, async () => [drawn, Math.random()]);
    export default async () => [drawn, (await look()).result, (await look()).result]"""
    envelope = run(code, policy=ECHO)
    drawn, first, second = envelope["result"]
    assert first[0] == second[0] == drawn
    assert first[1] != second[1]
    assert len(envelope["execution"]["host_requests"]) == 1


def test_a_task_does_not_wait_for_the_top_levels_timers():
    code = f"""{TASK}import {{ setTimeout as sleep }} from 'timers/promises';
    const begun = Date.now(), order = []; setTimeout(() => order.push(1), 600);
    await new Promise((done) => setTimeout(done, 300)); await sleep(1200); order.push(2);
    task({{ name: 'main' }}, () => [order, Date.now() - begun])"""
    order, elapsed = result(code)
    assert order == [1, 2]
    assert elapsed < 1200


@pytest.mark.parametrize(
    "call",
    [
        "try { e = f() } catch { x = 2 } finally { x = 3 }",
        "await 0; try { e = f() } finally { x = 3 }",
        "await new Promise((done) => setTimeout(() => { try { done(e = f()) } finally { x = 3 } }))",
        "await (async () => { await Deno.stat('.'); e = f() })().catch(() => {}).finally(() => (x = 3))",
        "const server = require('net').createServer().listen(0, '127.0.0.1'); e = f(); server.close()",
    ],
)
def test_the_top_level_goes_no_further_in_a_task_that_it_calls(call):
    envelope = run(f"{TASK}let x = 1, e; const f = task({{ name: 'f' }}, () => x); {call}; console.log('on'); e.result")
    assert (envelope["result"], envelope["stdout"]) == (1, "on\n")


def test_a_task_sheds_the_top_levels_variables_listeners_and_open_files():
    os.mkdir("data")
    Path("data/a").write_text("a")
    code = f"""{TASK}import fs from 'fs';
    const fd = fs.openSync('data/a'), file = Deno.openSync('data/a'); process.chdir('data');
    process.on('exit', () => console.log('exit'));
    const works = (action) => {{ try {{ action(); return true }} catch {{ return false }} }};
    const bytes = new Uint8Array(1);
    task({{ name: 'main' }}, () => ['A' in process.env, works(() => fs.readSync(fd, bytes)), works(() => file.readSync(bytes))])"""
    envelope = run(code, allowed_files=["data"], env_variables=["A=1"])
    assert (envelope["result"], envelope["stdout"]) == ([False] * 3, "exit\n")


def test_a_top_level_that_goes_another_way_fails_its_task():
    code = f"""{TASK}const now = Date.now();
    if ((await callTool('t', {{ now }})).now !== now) throw new Error('later');
    task({{ name: 'main' }}, () => 1)"""
    assert "went another way" in error(code, policy=ECHO)["message"]


def test_the_record_is_bounded_and_matters_only_to_tasks():
    calls = "for (let i = 0; i < 20; i++) await callTool('t', { text: 'x'.repeat(2e6) });"
    assert result(f"{TASK}{calls} 1", policy=ECHO, ram="150MB") == 1
    assert "too much" in error(f"{TASK}{calls} task({{ name: 'main' }}, () => 1)", policy=ECHO, ram="150MB")["message"]


def test_a_request_that_the_top_level_gave_up_on_is_given_up_again(site):
    code = f"""{TASK}const name = await fetch('{site.url}/hang', {{ signal: AbortSignal.timeout(100) }}).catch((e) => e.name);
    task({{ name: 'main' }}, () => name)"""
    assert result(code, allowed_hosts=[site.host]) == "TimeoutError"


def test_what_the_top_level_left_under_way_is_not_heard_in_a_task():
    code = f"""{TASK}Deno.stat('.').then(() => setTimeout(() => console.log('late'), 300));
    task({{ name: 'main' }}, async () => new Promise((done) => setTimeout(done, 500)))"""
    assert run(code)["stdout"] == "late\n"
