"""An `auto` run that computes for long moves to `process`, and gives the answer that it would have given on `wasm`."""

import base64
import json
import os
from pathlib import Path

import pytest

from support import ask, cloche, started

# More fuel than a run burns before it moves.
BURN = "for _ in range(3_000_000): pass\n"
BURN_JS = "for (let i = 0; i < 1e7; i++);\n"
WHERE = "import sys; is_wasm = 'cloche._wasi' in sys.modules\n"
TOOL = '[tools.count]\ncommand = ["sh", "-c", "echo x >> calls; echo 1"]\neffect = "read"\n'


def runs(*requests, policy=""):
    Path("policy.toml").write_text(policy)
    with started("batch", "-", "--jobs", 1, "--policy", "policy.toml") as process:
        return [ask(process, request) for request in requests]


def run(code, policy="", **fields):
    return runs({"code": code, **fields}, policy=policy)[0]


def engine(envelope):
    assert envelope["error"] is None
    execution = envelope["execution"]
    assert bool(execution["moved"]) == (execution["engine"] == "process")
    return execution["engine"]


@pytest.mark.parametrize(("language", "code"), [("python", BURN), ("javascript", BURN_JS), ("typescript", BURN_JS)])
def test_long_computing_moves_and_short_computing_does_not(language, code):
    long, short = runs({"code": code + "6 * 7", "language": language}, {"code": "6 * 7", "language": language})
    assert (engine(long), long["result"], engine(short)) == ("process", 42, "wasm")
    assert "computes for long" in long["execution"]["moved"]["reason"]
    assert (long["execution"]["teardown"], long["execution"]["fuel_consumed"]) == ("verified", None)


def test_fuel_alone_decides():
    def fuel(turns):
        return run(f"for _ in range({turns}): pass", engine="wasm")["execution"]["fuel_consumed"]

    enough = 500_000_000 / ((fuel(200_000) - fuel(100_000)) / 100_000)
    requests = [{"code": f"for _ in range({int(enough * share)}): pass"} for share in (0.98, 1.02)]
    assert [engine(each) for each in runs(*requests * 3)] == ["wasm", "process"] * 3


@pytest.mark.parametrize(
    "code",
    [
        "import itertools\ntype Pair = tuple[int, int]\nlist(itertools.batched(range(4), 2))",
        "list({f'word {n}' for n in range(50)})",
        "import os; sorted(name for name in os.environ if name.startswith('PYTHON'))",
        "import sys; [input(), sys.argv[1:], open('a.txt').read(), open('b.txt', 'w').write('b')]",
        "import sys, functools; sys.setrecursionlimit(20000)\n"
        "depth = functools.cache(lambda n: n and 1 + depth(n - 1)); depth(3000)",
        "print('x' * 300_000); raise KeyError('k')",
    ],
)
def test_the_answer_is_that_of_wasm(code):
    request = {"code": BURN + code, "stdin": "in\n", "args": ["one"], "files": {"a.txt": "a"}}
    moved, stayed = runs(request, request | {"engine": "wasm"})
    assert moved["execution"]["engine"] == "process"
    assert {**moved, "execution": None} == {**stayed, "execution": None}


def test_modules_that_the_library_uses_unseen_are_there():
    code = """
import io, tarfile, urllib.request
for kind in ("x" + "z", "b" + "z2"): tarfile.open(fileobj=io.BytesIO(), mode="w:" + kind).close()
hasattr(urllib.request, "HTTPSHandler"), __import__("hash" + "lib").new("sha512" + "_256").digest_size
"""
    moved = run(BURN + code)
    assert (engine(moved), moved["result"]) == ("process", [True, 32])


def test_the_users_site_folder_is_not_shown_to_the_bundled_python(monkeypatch):
    folder = Path("home/lib/python3.13/site-packages")
    folder.mkdir(parents=True)
    monkeypatch.setenv("PYTHONUSERBASE", os.path.abspath("home"))
    moved = run(BURN + f"import os; os.path.exists({os.path.abspath(folder)!r})")
    assert (engine(moved), moved["result"]) == ("process", False)


def test_a_library_that_is_found_late_is_still_the_users():
    moved = run(BURN + "__import__('num' + 'py').pi // 1")
    assert (engine(moved), moved["result"]) == ("process", 3)


# A pointer is 4 bytes on wasm.
LARGE = "len([None] * 12_000_000)"


def test_what_fits_only_on_wasm_moves_back():
    back, too_large = runs(*({"code": BURN + LARGE, "ram": ram} for ram in ("64MB", "32MB")))
    assert (engine(back), back["result"]) == ("wasm", 12_000_000)
    assert too_large["error"]["error_type"] == "memory_limit"


DEEP = """
import sys, functools; sys.setrecursionlimit(100_000)
depth = functools.cache(lambda n: n and 1 + depth(n - 1)); depth(10_000)
"""
POOL = "from concurrent.futures import ThreadPoolExecutor\nThreadPoolExecutor().submit(abs, -1).result()"
FILES = "for n in range(3000):\n  with open(f'/tmp/{n}', 'w') as file: file.write('x')"
FILES_JS = "for (let n = 0; n < 3000; n++) require('fs').writeFileSync(`/tmp/${n}`, 'x')"
RENAME_JS = "const fs = require('fs'); fs.writeFileSync('/tmp/a', 'a'); fs.renameSync('/tmp/a', 'a')"
ONLY_ON_WASM = {
    "recursion through C": {"code": BURN + DEEP},
    "a pool": {"code": BURN + POOL, "max_processes": 1},
    "small files": {"code": BURN + FILES, "disk": "2MB"},
    "a rename from /tmp": {"code": BURN + "import os; open('/tmp/a', 'w').close(); os.replace('/tmp/a', 'a')"},
    "small files in JavaScript": {"code": BURN_JS + FILES_JS, "language": "javascript", "disk": "2MB"},
    "a rename in JavaScript": {"code": BURN_JS + RENAME_JS, "language": "javascript"},
}


@pytest.mark.parametrize("name", ONLY_ON_WASM)
def test_what_works_only_on_wasm_moves_back(name):
    back, stayed = runs(ONLY_ON_WASM[name], ONLY_ON_WASM[name] | {"engine": "wasm"})
    assert engine(back) == "wasm"
    assert {**back, "execution": None} == {**stayed, "execution": None}


def test_a_failure_that_cannot_move_back_says_what_to_try():
    os.mkdir("data")
    called = run(BURN + "call_tool('count')\n" + DEEP, TOOL)
    mounted = run(BURN + LARGE, ram="64MB", allowed_files=["data:rw"])
    assert all("--engine wasm" in each["error"]["hint"] for each in (called, mounted))
    done = cloche("run", "--ram", "64MB", "-c", f"{WHERE}{BURN}print(is_wasm)\n{LARGE}")
    assert b"--engine wasm" in done.stderr
    assert "--engine" not in run(BURN + LARGE, ram="32MB")["error"]["hint"]


def test_a_move_back_streams_nothing_twice():
    done = cloche("run", "--ram", "64MB", "-c", f"print('one')\n{BURN}print('two')\nprint({LARGE})")
    assert (done.returncode, done.stdout) == (0, b"one\ntwo\n12000000\n")


def test_a_move_back_whose_output_differs_keeps_the_first_failure():
    done = cloche("run", "--ram", "64MB", "-c", f"{WHERE}{BURN}print(is_wasm)\n{LARGE}")
    assert (done.returncode, done.stdout) == (124, b"False\n")


def test_a_move_back_repeats_no_call():
    failed = run(BURN + "call_tool('count')\n" + LARGE, TOOL, ram="64MB")
    assert (failed["error"]["error_type"], Path("calls").read_text()) == ("memory_limit", "x\n")


def test_a_move_back_repeats_no_request_and_no_write(site):
    os.mkdir("data")
    fetch = f"import urllib.request as u; u.urlopen('{site.url}/a')\n"
    write = "with open('data/log', 'a') as log: log.write('x')\n"
    run(BURN + fetch + LARGE, ram="64MB", allowed_hosts=[site.host])
    run(BURN + write + LARGE, ram="64MB", allowed_files=["data:rw"])
    assert (len(site.visits), Path("data/log").read_text()) == (1, "x")


def test_a_run_that_has_reached_out_stays():
    os.mkdir("data")
    called = run("call_tool('count')\n" + BURN, TOOL)
    wrote = run("with open('data/log', 'a') as log: log.write('x')\n" + BURN, allowed_files=["data:rw"])
    assert (engine(called), engine(wrote)) == ("wasm", "wasm")
    assert (Path("calls").read_text(), Path("data/log").read_text()) == ("x\n", "x")


def test_what_a_request_fixes_keeps_it_on_wasm():
    fields = [{"engine": "wasm"}, {"compute": "high"}, {"seed": 1}, {"record": True}]
    assert {engine(each) for each in runs(*({"code": BURN, **each} for each in fields))} == {"wasm"}
    assert engine(run(BURN, 'engines = ["wasm"]')) == "wasm"


def test_a_short_limit_is_not_spent_on_a_move():
    assert run(BURN, cpu="200ms")["execution"]["engine"] == "wasm"


def test_a_sleep_is_not_repeated():
    assert engine(run("import time; time.sleep(0.1)\n" + BURN)) == "wasm"


def test_output_that_would_not_repeat_is_held_back_until_the_move():
    done = cloche("run", "-c", f"{WHERE}print(is_wasm, 'x' * 200_000)\n{BURN}")
    assert (done.returncode, done.stdout) == (0, b"False " + b"x" * 200_000 + b"\n")


def test_a_run_whose_output_was_shown_stays():
    done = cloche("run", "--max-output", "8MB", "-c", f"{WHERE}print(is_wasm, 'x' * 2_000_000)\n{BURN}")
    assert (done.returncode, done.stdout[:5]) == (0, b"True ")


TASK = "from cloche import task\n@task(compute='low')\ndef one(): return 1\n"


def test_code_that_may_have_tasks_stays():
    Path("parts.py").write_text(TASK)
    Path("main.py").write_text(main := BURN + "import parts; parts.one()['result']")
    requests = [
        {"code": BURN + TASK + "one()['result']"},
        {"code": main, "files": {"parts.py": TASK}},
        {"file": "main.py"},
    ]
    assert [(engine(each), each["result"]) for each in runs(*requests)] == [("wasm", 1)] * 3


def scored(code, inputs, expected, **fields):
    envelope = run(WHERE + code, tests=[{"stdin": str(n), "expect_stdout": expected} for n in inputs], **fields)
    assert [verdict["passed"] for verdict in envelope["tests"]] == [True] * len(inputs)
    return engine(envelope)


def test_all_the_tests_of_a_solution_get_one_engine():
    code = f"n = int(input())\nif n:\n  {BURN}if n == 2: {LARGE}\nprint(is_wasm)"
    assert scored(code, [0, 0, 1, 0], "False") == "process"
    assert scored(code, [0, 0], "True") == "wasm"
    assert scored(code, [0, 1, 2, 1], "True", ram="64MB") == "wasm"


def test_tests_that_have_called_a_tool_are_not_run_again():
    code = f"if int(input()):\n  {BURN}else: call_tool('count')\nprint(is_wasm)"
    assert scored(code, [0, 1], "True", policy=TOOL) == "wasm"
    assert Path("calls").read_text() == "x\n"


def test_the_limits_hold_after_the_move():
    envelope = run("while True: pass", cpu="500ms")
    assert (envelope["error"]["error_type"], envelope["execution"]["engine"]) == ("cpu_limit", "process")


def test_the_receipt_names_the_engine_that_gave_the_answer(server):
    client = server.client()
    for code, expected in ((BURN, "process"), (BURN + LARGE, "wasm")):
        for fields in ({}, {"tests": [{"expect_stdout": ""}] * 2}):
            envelope = client.run(code, ram="64MB", **fields)
            receipt = client.get(f"/v1/runs/{envelope['execution']['run_id']}/receipt").expect(200)
            predicate = json.loads(base64.b64decode(receipt["payload"]))["predicate"]
            assert (engine(envelope), predicate["runtime"]["engine"]) == (expected, expected)
            assert predicate["isolation"] == envelope["execution"]["isolation"]


def test_a_moved_run_is_cancelled_and_does_not_move_back():
    with started("run", "--timeout", "1h", "-c", f"{WHERE}{BURN}print(is_wasm)\nwhile True: pass") as process:
        assert process.stdout.readline() == b"False\n"
        process.terminate()
        assert process.stdout.read() == b""
        assert b"cancelled" in process.stderr.read()


def test_a_retry_stays_where_the_run_has_moved():
    envelope = run(BURN + "raise ValueError", max_retries=2)
    assert (envelope["execution"]["engine"], envelope["execution"]["retries"]) == ("process", 2)
