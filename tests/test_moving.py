"""A gap in the wasm guest: an `auto` run moves to `process`, and any other fails with the fix."""

import base64
import json
import os
from pathlib import Path

import pytest

from authority import approve, ask_json, enrol
from support import ask, cloche, started

REASON = "the wasm engine has no luck"
# It stands for any gap, and so stays one however many are mended.
PRELUDE = f"""
import cloche, os, random, sys, time
is_wasm = "cloche._wasi" in sys.modules
def gap(**kind):
    if is_wasm:
        sys.modules["cloche._gaps"].report({REASON!r}, **kind)
"""
MOVED = {"from": "wasm", "reason": REASON}
TOOL = '[tools.count]\ncommand = ["sh", "-c", "echo x >> calls; echo 1"]\neffect = "read"\n'


def runs(*requests, policy=None):
    flags = []
    if policy is not None:
        Path("policy.toml").write_text(policy)
        flags = ["--policy", "policy.toml"]
    with started("batch", "-", "--jobs", 1, *flags) as process:
        return [ask(process, request | {"code": PRELUDE + request["code"]}) for request in requests]


def run(code, policy=None, **fields):
    return runs({"code": code, **fields}, policy=policy)[0]


def streamed(code, *flags):
    return cloche("run", "-c", PRELUDE + code, *flags)


def assert_moved(envelope):
    execution = envelope["execution"]
    assert (envelope["error"], execution["engine"], execution["moved"]) == (None, "process", MOVED)


def assert_stayed(envelope, hint):
    execution, error = envelope["execution"], envelope["error"]
    assert (execution["engine"], execution["moved"], envelope["result"]) == ("wasm", None, None)
    assert (error["error_type"], error["message"]) == ("task_error", REASON)
    assert hint in error["hint"]


def test_a_run_moves_within_its_attempt_and_keeps_nothing_of_the_first_try():
    code = (
        "print(is_wasm, input()); cloche.display(str(is_wasm), 'text/plain'); gap(); [open('a').read(), cloche.input]"
    )
    moved, plain = runs({"code": code, "stdin": "in", "files": {"a": "b"}, "input": 3}, {"code": "is_wasm"})
    assert_moved(moved)
    assert (moved["stdout"], moved["result"]) == ("False in\n", ["b", 3])
    assert moved["outputs"] == [{"mime": "text/plain", "data": "False"}]
    execution = moved["execution"]
    assert (execution["retries"], execution["fuel_consumed"], execution["teardown"]) == (0, None, "verified")
    assert "namespaces" in execution["isolation"]
    assert (plain["result"], plain["execution"]["moved"]) == (True, None)


def test_code_for_the_guests_python_still_works_once_it_has_moved():
    code = """
import itertools, zoneinfo, zlib
type Pair = tuple[int, int]
gap()
[list(itertools.batched(range(4), 2)), sys.version_info[:2], zlib.crc32(b"a"), str(zoneinfo.ZoneInfo("Asia/Tokyo"))]
"""
    moved = run(code)
    assert_moved(moved)
    assert moved["result"] == [[[0, 1], [2, 3]], [3, 13], 3904355907, "Asia/Tokyo"]


def test_a_missing_library_moves_it_to_the_users_python():
    moved = run("gap(library=True); __import__('num' + 'py').pi // 1")
    assert_moved(moved)
    assert moved["result"] == 3


def test_a_moved_run_reaches_its_hosts(site):
    moved = run(f"import urllib.request as u; gap(); u.urlopen('{site.url}/a').status", allowed_hosts=[site.host])
    assert_moved(moved)
    assert len(site.visits) == 1


def test_what_a_request_fixes_keeps_it_on_wasm():
    cases = {
        "--engine process": {"engine": "wasm"},
        "compute": {"compute": "high"},
        "seed": {"seed": 1},
        "--record": {"record": True},
    }
    for hint, envelope in zip(cases, runs(*({"code": "gap(); 1", **f} for f in cases.values())), strict=True):
        assert_stayed(envelope, hint)


def test_a_run_does_not_move_to_an_engine_that_the_policy_lacks():
    assert_stayed(run("gap(); 1", policy='engines = ["wasm"]'), "engines in the policy")


def test_an_approved_plan_keeps_its_engine(server):
    enrol()
    client = server.client()
    plan = client.post("/v1/plans", {"code": PRELUDE + "gap(); 1"}).expect(201)["plan_id"]
    approve(plan)
    assert_stayed(client.post(f"/v1/plans/{plan}/attempt").expect(200), "approved")


def test_a_gap_fails_one_call_of_a_live_sandbox(server):
    client = server.client()
    box = client.open(engine="wasm")
    for code in (PRELUDE + "x = 2; gap(); 1", "gap(); 1"):
        assert_stayed(client.run(code, box), "open the sandbox with the process engine")
    assert client.run("x", box)["result"] == 2


def test_a_call_is_never_repeated(site):
    assert_stayed(run("call_tool('count'); gap(); 1", policy=TOOL), "already called")
    assert Path("calls").read_text() == "x\n"
    code = f"import urllib.request as u; u.urlopen('{site.url}/a'); gap(); 1"
    assert_stayed(run(code, allowed_hosts=[site.host]), "already called")
    assert len(site.visits) == 1


def test_a_write_is_never_repeated():
    os.mkdir("data")
    write = "with open('data/log', 'a') as log: log.write('x')\n"
    stayed, moved = runs(
        *(
            {"code": code, "allowed_files": ["data:rw"]}
            for code in (write + "gap()", "os.listdir('data'); gap()\n" + write)
        )
    )
    assert_stayed(stayed, "already written")
    assert_moved(moved)
    assert Path("data/log").read_text() == "xx"


def test_a_probe_moves_a_run_if_it_can_and_fails_none():
    moved, stayed = runs(*({"code": "gap(optional=True); is_wasm", "engine": name} for name in ("auto", "wasm")))
    assert_moved(moved)
    assert (stayed["error"], stayed["result"]) == (None, True)


def test_a_run_that_the_process_engine_cannot_take_stays():
    Path("a.txt").write_text("")
    fields = {"allowed_files": [".::/sandbox"], "files": {"b": ""}}
    stayed, probed = runs({"code": "gap(); 1", **fields}, {"code": "gap(optional=True); 1", **fields})
    assert_stayed(stayed, "cannot take this run")
    assert probed["result"] == 1


def test_the_error_that_follows_a_caught_gap_names_it():
    error = run("gap(); 1 / 0", engine="wasm")["error"]
    assert (error["exception"], error["hint"]) == ("ZeroDivisionError", f"{REASON}: use --engine process")


def test_the_limits_are_shared_with_the_first_try():
    # After the sleep it does not move for its computing.
    spin = "time.sleep(0.06)\nend = time.process_time() + 0.6\nwhile time.process_time() < end: pass\ngap()"
    slow, busy = runs({"code": "time.sleep(1.2); gap()", "timeout": "2s"}, {"code": spin, "cpu": "1s"})
    assert [(each["error"]["error_type"], each["execution"]["moved"]) for each in (slow, busy)] == [
        ("timeout", MOVED),
        ("cpu_limit", MOVED),
    ]


@pytest.mark.parametrize("pause", [0, 0.3], ids=["held back", "shown"])
def test_no_byte_is_streamed_twice(pause):
    done = streamed(f"print('one'); print('two', file=sys.stderr); time.sleep({pause}); gap(); print(is_wasm)")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"one\nFalse\n", b"two\n")


def test_output_that_does_not_repeat_is_dropped_if_it_was_held_back():
    done = streamed("print(is_wasm); gap()")
    assert (done.returncode, done.stdout) == (0, b"False\n")


@pytest.mark.parametrize("again", ["print('other')", "pass"])
def test_output_that_was_shown_and_does_not_repeat_is_an_error(server, again):
    code = f"{PRELUDE}\nif is_wasm: print('first'); time.sleep(0.5); gap()\n{again}"
    with server.client().stream("/v1/runs", {"code": code}) as events:
        *printed, (_, envelope) = events
    assert [data["text"] for kind, data in printed if kind == "stdout"] == [envelope["stdout"]] == ["first\n"]
    assert envelope["error"]["message"] == REASON
    assert "did not repeat" in envelope["error"]["hint"]


def test_held_output_is_shown_while_the_code_goes_on():
    with started("run", "-c", "import time; print('early'); time.sleep(1000)", "--timeout", "1000s") as process:
        assert process.stdout.readline() == b"early\n"


def test_a_gap_in_a_task_moves_the_whole_run():
    tasks = """
import asyncio
@cloche.task()
async def part(n):
    if n: gap()
    return is_wasm
async def gather():
    return [each["result"] for each in await asyncio.gather(part(0), part(1))]
print("top")
"""
    for moved in runs({"code": tasks + "await gather()"}, {"code": tasks + "main = cloche.task(name='main')(gather)"}):
        assert_moved(moved)
        assert (moved["result"], moved["stdout"]) == ([False, False], "top\n")


def test_scoring_begins_again_where_it_has_moved():
    tests = [{"stdin": str(n), "expect_stdout": "False"} for n in (0, 1, 0)]
    scored = run("if int(input()): gap()\nprint(is_wasm)", tests=tests)
    assert_moved(scored)
    assert [verdict["passed"] for verdict in scored["tests"]] == [True] * 3


def test_the_receipt_and_the_log_name_the_engine_that_it_moved_to(server):
    client = server.client()
    moved = client.run(PRELUDE + "gap()")
    assert_moved(moved)
    receipt = client.get(f"/v1/runs/{moved['execution']['run_id']}/receipt").expect(200)
    predicate = json.loads(base64.b64decode(receipt["payload"]))["predicate"]
    assert (predicate["runtime"]["engine"], predicate["isolation"]) == ("process", moved["execution"]["isolation"])
    assert ask_json("verify")["chains"]


def test_more_memory_than_wasm_can_address_is_for_process():
    assert run("1", ram="5GB")["execution"]["engine"] == "process"


def test_the_reason_for_a_move_shows_no_secret(monkeypatch):
    monkeypatch.setenv("REAL_KEY", "canary-41d07c55")
    policy = 'secrets.KEY = { from_env = "REAL_KEY", hosts = ["example.com"] }'
    envelope = run("is_wasm and sys.modules['cloche._gaps'].report('no canary-41d07c55')", policy=policy)
    assert envelope["execution"]["moved"]["reason"].startswith("no ")
    assert "canary" not in json.dumps(envelope)
