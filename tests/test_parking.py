"""The clock of a run that a gate may park, and the worker of a run that has something to lose."""

import json
import os
from pathlib import Path

import pytest

import cloche as sdk
from support import ask, cloche, descendants, is_gone, lines_of, run, started

# Nobody approves, so a call of `gate` parks the run for longer than its whole timeout, and is then denied.
GATED = """timeout = "2s"
cpu = "30s"
approval_timeout = "2500ms"
tools.gate = { command = ["cat"], effect = "irreversible" }
tools.echo = { command = ["cat"], effect = "read" }
tools.hang = { command = ["sleep", "60"], effect = "read" }
"""
PARK = """import asyncio, cloche, time
def park():
    try: call_tool("gate")
    except cloche.Denied: return call_tool("echo", went="on")["went"]
"""
BESIDE = """@cloche.task
async def parks(): return park()
@cloche.task
async def sleeps(): time.sleep(2.2); return call_tool("echo", n=1)["n"]
[e.result for e in await asyncio.gather(parks(), sleeps())]"""


def ending(envelope):
    return envelope["error"]["error_type"] if envelope["error"] else envelope["result"]


@pytest.mark.engines
def test_the_clock_stands_still_while_a_run_is_parked():
    cases = {
        "park()": "on",
        "@cloche.task(timeout='1500ms')\ndef f(): return park()\n[f().result, f.__name__]": ["on", "f"],
        "@cloche.task\ndef f(): return 1\n@cloche.task\ndef main(): return [park(), f().result]": ["on", 1],
        "@cloche.task\ndef main(): return went\nwent = park()": "on",
        BESIDE: ["on", 1],
        "print(park()); time.sleep(60)": "timeout",
    }
    Path("policy.toml").write_text(GATED)
    requests = lines_of(*({"code": PARK + code} for code in cases))
    done = cloche("batch", "-", "--jobs", len(cases), "--policy", "policy.toml", stdin=requests)
    envelopes = [json.loads(line) for line in done.stdout.splitlines()]
    assert list(map(ending, envelopes)) == list(cases.values())
    assert (envelopes[0]["execution"]["duration_ms"] < 2500, envelopes[-1]["stdout"]) == (True, "on\n")


@pytest.mark.engines
@pytest.mark.parametrize("code", ["while True: pass", "import time; time.sleep(60)", "call_tool('hang')"])
def test_a_run_that_may_park_still_times_out_with_its_files(code):
    envelope = run(code, policy=GATED, timeout="200ms", files={"output/a": "left"})
    assert (ending(envelope), envelope["files"]) == ("timeout", {"a": "left"})


@pytest.mark.engines
def test_a_task_that_may_park_keeps_its_own_timeout():
    code = "import cloche\n@cloche.task(timeout='100ms')\ndef f():\n  while True: pass\nf().error.hint"
    assert ending(run(code, policy=GATED, timeout="30s")) == "raise the task's own timeout"


@pytest.mark.sdk
@pytest.mark.engines
def test_a_live_sandbox_is_parked_and_is_kept_after_a_timeout(engine):
    Path("policy.toml").write_text(GATED.replace("2500ms", "1200ms"))
    with sdk.Sandbox(engine=engine, policy="policy.toml") as sandbox:
        sandbox.run(PARK).check()
        assert sandbox.run("went = park()", timeout="1s").error is None
        for code in ("while True: pass", "time.sleep(60)"):
            stopped = sandbox.run(code, timeout="100ms")
            assert (ending(stopped), stopped.execution.state) == ("timeout", "kept")
        assert sandbox.run("went").result == "on"


@pytest.mark.parametrize(
    "policy",
    ['secrets.KEY = { from_env = "HOME", hosts = ["example.com"] }', "wallet.daily_cap = 1", GATED],
    ids=["secret", "wallet", "gate"],
)
def test_a_sensitive_run_has_a_worker_of_its_own(policy):
    Path("policy.toml").write_text(policy)
    with started("batch", "-", "--jobs", 1, "--policy", "policy.toml") as process:
        spares = []
        for _ in range(3):
            envelope = ask(process, {"code": "1", "engine": "wasm"})
            assert (envelope["result"], envelope["execution"]["teardown"]) == (1, "verified")
            assert all(map(is_gone, spares))
            spares += descendants(process.pid)
        assert len(set(spares)) == 3


@pytest.mark.sdk
def test_a_sensitive_run_never_gets_a_worker_that_has_served():
    Path("policy.toml").write_text('secrets.KEY = { from_env = "HOME", hosts = ["example.com"] }')
    sdk.run("1", engine="wasm").check()
    (used,) = descendants(os.getpid())
    sdk.run("1", engine="wasm", policy="policy.toml").check()
    (spare,) = set(descendants(os.getpid())) - {used}
    sdk.run("1", engine="wasm").check()
    sdk.run("1", engine="wasm", policy="policy.toml").check()
    assert (is_gone(used), is_gone(spare)) == (False, True)
