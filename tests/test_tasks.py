import os
from pathlib import Path

import pytest

from support import cloche, envelope_of, error, only, result, run

pytestmark = pytest.mark.engines

PY = "from cloche import task\nimport asyncio, os, random, time\n"
JS = "import { task } from 'cloche';\n"


def test_the_top_level_acts_once_and_each_task_starts_from_its_end():
    code = f"""{PY}print("top"); seen = [call_tool("t", n=1)["n"]]; log = open("log", "w", 1); log.write("a\\n"); big = bytes(range(256)) * 40_000
@task
def count(n, *, more=0):
    seen.append(n + more); print("in", n); log.write("b\\n")
    return [seen, open("log").read(), len(big), big[-1], random.random()]
@task(name="main")
def go(x): return [count(x, more=1).result, count(5)["result"], seen]
seen.append(2)"""
    envelope = run(code, args=[2], policy='tools.t = { command = ["cat"], effect = "write" }')
    first, second, seen = envelope["result"]
    assert (first[:4], second[0], seen) == ([[1, 2, 3], "a\nb\n", 10_240_000, 255], [1, 2, 5], [1, 2])
    assert first[4] != second[4]
    assert (envelope["stdout"], len(envelope["execution"]["host_requests"])) == ("top\nin 2\nin 5\n", 1)


def test_the_same_in_typescript():
    code = f"""{JS}console.log("top"); const seen: number[] = []; setTimeout(() => console.log("timer"), 1);
const count = task({{ name: "count" }}, (n: number) => seen.push(n));
const fail = task({{ name: "fail" }}, async () => {{
  throw new RangeError("no") }});
export const main = task({{ name: "main" }}, async () => [count(1).result, count(2).result, (await fail()).error.line, seen]);"""
    envelope = run(code, "ts")
    assert (envelope["result"], envelope["stdout"]) == ([1, 1, 5, []], "top\ntimer\n")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", PY + "@task\ndef f(n): return n + x\nx = 1\na = f(1)\nx = 10\n[a.result, f(1).result]"),
        (
            "python",
            PY
            + "@task\nasync def f(n): return await asyncio.sleep(0, n + x)\nx = 1\na = await f(1)\nx = 10\n[a.result, (await f(1)).result]",
        ),
        (
            "js",
            JS
            + "const f = task({ name: 'f' }, async (n) => n + x); let x = 1; const a = await f(1); x = 10; [a.result, (await f(1)).result]",
        ),
    ],
)
def test_a_task_called_from_the_top_level_starts_from_there(language, code):
    assert result(code, language) == [2, 11]


def test_a_main_that_the_script_calls_is_not_called_again():
    assert run(PY + "@task\ndef main(): print('once')\nif __name__ == '__main__': main()")["stdout"] == "once\n"


def test_the_entrys_failure_and_retries_are_the_runs():
    envelope = run(PY + "print('top')\n@task\ndef main():\n  print('try'); 1 / 0", max_retries=2)
    assert (envelope["error"]["line"], envelope["execution"]["retries"], envelope["stdout"]) == (
        6,
        2,
        "top\ntry\ntry\ntry\n",
    )


@pytest.mark.parametrize(
    ("asks", "body", "error_type"),
    [
        ("timeout=0.1", "time.sleep(9)", "timeout"),
        ("ram='8MB'", "bytes(10**7).hex()", "memory_limit"),
        only("wasm", "compute='low'", "while 1: 0", "fuel_exhausted"),
        ("", "os.abort()", "crashed"),
        ("", "exit(0)", "task_error"),
        ("tiemout=1", "0", "invalid_request"),
    ],
)
def test_a_tasks_failure_is_returned(asks, body, error_type):
    assert (
        result(f"{PY}@task({asks})\ndef f():\n  {body}\n@task\ndef main(): return f().error.error_type") == error_type
    )


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "python",
            PY
            + "import urllib.request as web\n@task(allowed_hosts=[HOST])\ndef f(): return web.urlopen(URL).status\n@task\nasync def main(): return [e.result for e in await asyncio.gather(f(), f(), f())]",
        ),
        (
            "js",
            JS
            + "const f = task({ name: 'f', allowedHosts: [HOST] }, async () => (await fetch(URL)).status);\nexport default async () => (await Promise.all([f(), f(), f()])).map((e) => e.result)",
        ),
    ],
)
def test_tasks_awaited_together_run_in_parallel(site, language, code):
    assert (
        result(
            code.replace("HOST", repr(site.host)).replace("URL", repr(f"{site.url}/meet")),
            language,
            allowed_hosts=[site.host],
        )
        == [200] * 3
    )


@pytest.mark.parametrize("processes", [1, 2, 64])
def test_a_wide_deep_tree_does_not_deadlock(processes, engine):
    code = (
        JS
        + "const f = task({ name: 'main' }, async (d) => d ? (await Promise.all([1, 2, 3].map(() => f(d - 1)))).reduce((n, e) => n + e.result, 0) : (console.log('.'), 1))"
    )
    # Either is more tasks than there are threads for them, and each starts a Deno on `process`.
    depth = 4 if engine == "wasm" else 3
    envelope = run(code, "js", args=[depth], max_processes=processes, timeout="100s")
    assert (envelope["result"], envelope["stdout"]) == (3**depth, ".\n" * 3**depth)


def test_nesting_is_bounded():
    assert result(PY + "@task\ndef main(d=1):\n  e = main(d + 1)\n  return e.result or [d, e.error.error_type]") == [
        8,
        "denied",
    ]


@pytest.mark.parametrize(
    ("limit", "body", "error_type"),
    [
        ({"timeout": "500ms", "cpu": "20s"}, "time.sleep(0.3)", "timeout"),
        ({"cpu": "400ms"}, "sum(range(500_000))", "cpu_limit"),
    ],
)
@pytest.mark.parametrize("call", ["f()", "await asyncio.gather(f(), f())"])
def test_the_runs_limits_bound_the_whole_tree(limit, body, error_type, call):
    code = f"{PY}@task(timeout='1h')\ndef f(): {body}\n@task\nasync def main():\n  for _ in range(200): {call}"
    assert error(code, **limit)["error_type"] == error_type


@pytest.mark.parametrize(
    ("asks", "granted", "flag"),
    [
        ("ram='1GB'", {}, "--ram"),
        ("ram='1GB'", {"trust_file": True, "policy": 'ram = "64MB"'}, "--ram"),
        only("wasm", "compute='high'", {"compute": "low"}, "--compute"),
        ("max_retries=1", {}, "--retries"),
        ("allowed_hosts=['a.test']", {}, "--allow-host"),
        ("allowed_hosts=['*.a.test']", {"allowed_hosts": ["b.a.test"]}, "--allow-host"),
        ("allowed_hosts=['127.0.0.1:9']", {"trust_file": True, "allowed_hosts": ["*"]}, "--allow-host"),
        ("allowed_hosts=['a.test']", {"trust_file": True, "policy": ""}, "--allow-host"),
        ("allowed_files=['data']", {}, "--mount"),
        ("allowed_files=['data:rw']", {"allowed_files": ["data"], "trust_file": True}, "--mount data:rw"),
        ("allowed_files=['../x']", {"trust_file": True}, "--mount"),
        ("allowed_files=['data/out']", {"trust_file": True}, None),
        ("env_variables=['PATH']", {"trust_file": True}, "--env"),
    ],
)
def test_a_file_can_only_ask(asks, granted, flag):
    os.mkdir("data")
    os.symlink("../..", "data/out")
    envelope = run(f"{PY}@task({asks})\ndef main(): print('ran')", **granted)
    assert (envelope["error"]["error_type"], envelope["stdout"], len(envelope["execution"]["denials"])) == (
        "denied",
        "",
        1,
    )
    assert flag is None or flag in envelope["error"]["hint"]


def test_a_task_gets_only_what_it_asks_for(site):
    os.makedirs("data/sub")
    Path("data/sub/a").write_text("")
    code = f"""{PY}import urllib.request as web
kept = open("data/sub/a")
def look():
    def works(action):
        try: action(); return True
        except OSError: return False
    return [works(lambda: open("data/sub/a")), works(lambda: open("data/sub/a", "a")), works(lambda: web.urlopen("{site.url}")), "A" in os.environ, works(kept.read)]
some = task("some", allowed_files=["data/sub"], allowed_hosts=["GET {site.url}/"], env_variables=["A"])(look)
none = task("none")(look)
@task
def main(): return [some().result, none().result]"""
    got = result(code, allowed_files=["data:rw"], allowed_hosts=[site.host], env_variables=["A=1"])
    assert got == [[True, False, True, True, False], [False] * 5]


def test_the_table_is_fixed_when_the_top_level_ends():
    assert error(PY + "@task\ndef main(): task(lambda: 1)")["error_type"] == "denied"
    forge = "from cloche import _tasks; _tasks._is_fixed = False; _tasks.declare_to_host(True)"
    assert error(f"{PY}@task\ndef f(): 0\ndef g(): {forge}", entry="g")["error_type"] == "crashed"


def test_a_seeded_tree_repeats():
    code = PY + "@task\ndef f(): return random.random()\n@task\ndef main(): return [f(), f()]"
    first, second = run(code, seed=1), run(code, seed=1)
    assert (first["result"], first["execution"]["fuel_consumed"]) == (
        second["result"],
        second["execution"]["fuel_consumed"],
    )
    assert first["result"][0]["result"] != first["result"][1]["result"]


def test_verbose_shows_the_tree():
    done = cloche("run", "--verbose", "-c", PY + "@task(name='in\\x1bner')\ndef f(): 1 / 0\n@task\ndef main(): f()")
    assert [line.partition(" (")[0] for line in done.stderr.decode().splitlines()] == [
        "start main",
        r"  start in\u001bner",
        r"  fail  in\u001bner",
        "done  main",
    ]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        (
            "main.py",
            'from capsule import task\n@task(compute="LOW", ram="1GB", allowed_files=["./out"])\nasync def save(text):\n  open("./out/a", "w").write(text); 1 / 0\n@task(name="main")\ndef main(text): return save(text)["error"]["exception"] and open("w/b").read()',
        ),
        (
            "main.ts",
            'import { task } from "@capsule-run/sdk"; import fs from "fs/promises";\nconst save = task({ name: "save", ram: "1GB", timeout: 5000, allowedFiles: [{ path: "./out" }] }, async (text: string) => fs.writeFile("./out/a", text));\nexport const main = task({ name: "main" }, (text: string) => save(text).success && fs.readFile("w/b", "utf8"));',
        ),
    ],
)
@pytest.mark.engines("wasm")
def test_a_capsule_project_runs_unchanged(name, code):
    for folder in ("src", "out", "session"):
        os.mkdir(folder)
    Path("session/b").write_text("b")
    Path("src", name).write_text(code)
    Path("capsule.toml").write_text(
        f'[workflow]\nname = "w"\nentrypoint = "src/{name}"\n[tasks]\ndefault_compute = "MEDIUM"\ndefault_max_retries = 2\n'
    )
    assert "retries" in envelope_of(cloche("run", "--json", "--", "hi"))["error"]["message"]
    assert envelope_of(cloche("run", "--trust-file", "--mount", "session::w", "--json", "--", "hi"))["result"] == "b"
    assert Path("out/a").read_text() == "hi"
