"""Recording a run, and `cloche replay`."""

import hashlib
import json
import os
import random
import shutil
import signal
import struct
from pathlib import Path

import pytest
from test_packages import index, programs  # noqa: F401

import cloche as sdk
from authority import approve, ask_json, await_approval, enrol
from support import LIBEXEC, assemble, cloche, envelope_of, error, run, started

MB = 1 << 20
ECHO = 'tools.echo = { command = ["tee", "-a", "calls"], effect = "write" }\n'
SECRET = 'secrets.KEY = { from_env = "REAL_KEY", hosts = ["%s"] }\n'
TASKS = "from cloche import task\nimport asyncio, os, random, time\n"


@pytest.fixture(autouse=True)
def shared_home(in_own_folder, tmp_path_factory, monkeypatch):
    """A new home would hash the runtime again, which takes longer than most of these tests."""
    home = tmp_path_factory.getbasetemp() / "replay-home"
    home.mkdir(0o700, exist_ok=True)
    monkeypatch.setenv("CLOCHE_HOME", str(home))
    shutil.rmtree(folder(), ignore_errors=True)


def folder():
    return Path(os.environ["CLOCHE_HOME"], "recordings")


def file_of(envelope):
    return folder() / f"{envelope['execution']['run_id']}.recording"


def record(code, language="python", **fields):
    envelope = run(code, language, record=True, **fields)
    assert envelope["execution"].get("recording") == "kept", envelope["error"]
    return envelope


def repeats(envelope):
    """Replay the run, and hold what that says against the run's own envelope."""
    done = cloche("replay", envelope["execution"]["run_id"], "--json")
    replay = envelope_of(done)
    assert (done.returncode, replay["same"], replay["differences"]) == (0, True, [])
    assert (replay["result"], replay["fuel_consumed"]) == (envelope["result"], envelope["execution"]["fuel_consumed"])
    assert replay["error_type"] == (envelope["error"] or {}).get("error_type")
    return replay


def refusal(word, status=2, **options):
    done = cloche("replay", word, **options)
    assert (done.returncode, done.stdout) == (status, b"")
    return done.stderr.decode()


def sealed(body):
    Path("edited").write_bytes(body + hashlib.sha256(body).hexdigest().encode())
    return "edited"


def edited(envelope, old, new):
    body = file_of(envelope).read_bytes()[:-64]
    assert old in body
    return sealed(body.replace(old, new))


@pytest.mark.parametrize(
    ("language", "code"),
    [
        (
            "python",
            "import os, random, sys, time, uuid\ntime.sleep(0.01)\nprint(time.time_ns(), file=sys.stderr)\n"
            "os.mkdir('output'); open('output/a', 'wb').write(os.urandom(2_000_000))\n"
            "[random.random(), str(uuid.uuid4()), time.monotonic(), time.process_time(), input(), "
            "os.stat('in.txt').st_mtime_ns, os.stat('output/a').st_mtime_ns, os.environ['A']]",
        ),
        (
            "js",
            "let ticks = 0; const timer = setInterval(() => console.log(ticks++, performance.now()), 1);\n"
            "await new Promise((done) => setTimeout(done, 20)); clearInterval(timer);\n"
            "[ticks, Date.now(), Math.random(), crypto.randomUUID()]",
        ),
        ("ts", "const at: number = Date.now(); [at, Math.random()]"),
    ],
)
@pytest.mark.parametrize("seed", [None, 7])
def test_clocks_and_random_numbers_repeat(language, code, seed):
    envelope = record(code, language, seed=seed, stdin="line", files={"in.txt": ""}, env_variables=["A=b"])
    assert envelope["success"]
    assert repeats(envelope)["sandboxes"] == [
        {"task_name": "main", "cut": None, "fuel_consumed": envelope["execution"]["fuel_consumed"]}
    ]


def test_a_module_repeats():
    module = """(module (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
      (import "wasi_snapshot_preview1" "clock_time_get" (func $clock (param i32 i64 i32) (result i32)))
      (memory (export "memory") 1)
      (func (export "f") (param i64) (result i64 i64 i64)
        (drop (call $random (i32.const 0) (i32.const 8))) (drop (call $clock (i32.const 0) (i64.const 0) (i32.const 8)))
        (local.get 0) (i64.load (i32.const 0)) (i64.load (i32.const 8))))"""
    assert repeats(record(assemble(module), "wasm", entry="f", args=[5]))["result"][0] == 5


def test_a_replay_has_no_effect_and_needs_nothing_of_the_original(site, monkeypatch):
    monkeypatch.setenv("REAL_KEY", "hunter2-the-real-key")
    Path("data").mkdir()
    Path("data/in").write_text("from the mount")
    Path("near.py").write_text("value = 'imported'")
    Path("main.py").write_text(f"""import near, os, urllib.request as u
open("data/out", "w").write("written")
sent = u.Request("{site.url}", b"body", {{"Authorization": os.environ["KEY"]}})
[near.value, open("data/in").read(), sorted(os.listdir("data")), call_tool("echo", n=1), u.urlopen(sent).status]""")
    policy = f'record = true\nallowed_files = ["data:rw"]\nallowed_hosts = ["{site.host}"]\n{ECHO}{SECRET % site.host}'
    Path("policy.toml").write_text(policy)
    envelope = envelope_of(cloche("run", "main.py", "--policy", "policy.toml", "--json"))
    assert envelope["result"] == ["imported", "from the mount", ["in", "out"], {"n": 1}, 200]
    assert [visit["headers"]["authorization"] for visit in site.visits] == ["hunter2-the-real-key"]
    assert b"hunter2" not in file_of(envelope).read_bytes()

    monkeypatch.delenv("REAL_KEY")
    for name in ["policy.toml", "main.py", "near.py", "calls", "data/in", "data/out"]:
        os.remove(name)
    repeats(envelope)
    assert (os.listdir(), os.listdir("data"), len(site.visits)) == (["data"], [], 1)


@pytest.mark.parametrize(
    "settings", ['wallet.ask_above = "1"', 'approval = "every-run"\nwallet.ask_above = "5"'], ids=["gate", "plan"]
)
def test_a_replay_neither_asks_nor_pays_again(settings, monkeypatch):
    monkeypatch.setenv("CLOCHE_HOME", os.path.abspath("home"))
    Path("policy.toml").write_text(f"""{settings}
wallet.max_per_tx = "5"
wallet.daily_cap = "50"
wallet.merchants = ["shop"]
tools.pay = {{ command = ["tee", "-a", "calls"], effect = "write", spend = {{ amount = "amount", merchant = "to" }} }}""")
    enrol()
    flags = [] if "every-run" in settings else ["--record"]
    code = "call_tool('pay', amount='2', to='shop')"
    with started("run", "-c", code, "--policy", "policy.toml", "--json", *flags) as process:
        approve(await_approval()["id"])
        envelope = json.loads(process.stdout.read())
    before = ask_json("wallet", "--policy", "policy.toml"), Path("calls").read_text()
    assert repeats(envelope)["result"] == {"amount": "2", "to": "shop"}
    assert (ask_json("wallet", "--policy", "policy.toml"), Path("calls").read_text()) == before


def test_replies_come_in_the_order_that_they_came():
    policy = (
        f'{ECHO}tools.held = {{ command = ["sh", "-c", "until [ -e go ]; do sleep 0.01; done"], effect = "read" }}\n'
    )
    policy += 'tools.go = { command = ["touch", "go"], effect = "write" }'
    code = """const order = []; let ticks = 0; const timer = setInterval(() => ticks++, 1);
const held = callTool("held").then(() => order.push("held"));
await callTool("echo").then(() => order.push("echo"));
await callTool("go"); await held; clearInterval(timer); [order, ticks]"""
    assert repeats(record(code, "js", policy=policy))["result"][0] == ["echo", "held"]


def test_imported_typescript_needs_neither_its_file_nor_a_compiler():
    Path("near.ts").write_text("export const draw = (): number => Math.random();")
    Path("main.ts").write_text("import { draw } from './near.ts';\ndraw()")
    envelope = envelope_of(cloche("run", "main.ts", "--record", "--json"))
    os.remove("near.ts")
    assert 0 <= repeats(envelope)["result"] < 1


@pytest.mark.parametrize(
    ("code", "fields", "error_type"),
    [
        ("import random; raise ValueError(random.random())", {}, "task_error"),
        ("import os; os._exit(3)", {}, "task_error"),
        ("def", {}, "syntax_error"),
        ("call_tool('none')", {}, "denied"),
        ("import os; os.abort()", {}, "crashed"),
        ("import time\nwhile True: time.time()", {"compute": 20_000_000}, "fuel_exhausted"),
        ("bytes(1 << 30)", {"ram": "8MB"}, "memory_limit"),
    ],
)
def test_a_failure_repeats(code, fields, error_type):
    assert repeats(record(code, **fields))["error_type"] == error_type


@pytest.mark.parametrize(
    "code",
    [
        "import os; os.mkdir('output'); open('output/a', 'w').write('a')\nwhile True: pass",
        "import time\nwhile True: print(time.time())",
        "import os\nwhile True: os.write(1, bytes(1 << 20))",
        "import time; print('a'); time.sleep(60)",
        "call_tool('hang')",
        "while True: open('data/a').read()",
    ],
)
def test_a_run_that_a_timeout_cut_is_replayed_to_the_same_fuel(code):
    Path("data").mkdir()
    Path("data/a").touch()
    policy = 'tools.hang = { command = ["sleep", "60"], effect = "read" }'
    envelope = record(code, timeout="100ms", cpu="10s", policy=policy, allowed_files=["data"])
    assert repeats(envelope)["error_type"] == "timeout"


def test_a_cut_is_said():
    envelope = record("while True: pass", cpu="50ms")
    assert repeats(envelope)["sandboxes"][0]["cut"] == "cpu_limit"
    assert b"was stopped (cpu_limit)" in cloche("replay", file_of(envelope)).stdout


def test_a_run_that_was_killed_is_compared_as_far_as_it_was_seen():
    with started("run", "--record", "-c", "import random; print(random.random())\nwhile True: pass") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        run_id = process.stderr.read().split()[-1]
    replay = envelope_of(cloche("replay", run_id, "--json"))
    assert (replay["same"], replay["error_type"], replay["fuel_consumed"]) == (True, "cancelled", None)
    assert b"was killed, so only what it did until then is compared" in cloche("replay", run_id).stdout


def test_tasks_repeat_from_the_states_that_the_replay_makes():
    code = f"""{TASKS}big = bytes(range(256)) * 40_000
@task
async def draw(n): return [n, random.random(), mark]
@task(timeout="50ms")
def spin():
    while True: pass
@task
async def main(): return [early, spin().error.error_type, [e.result for e in await asyncio.gather(*map(draw, "abc"))]]
mark = time.time()
early = (await draw(0)).result
mark = os.urandom(4).hex()"""
    envelope = record(code)
    assert envelope["success"]
    names = [sandbox["task_name"] for sandbox in repeats(envelope)["sandboxes"]]
    assert names == ["main", "draw", "main", "spin", "draw", "draw", "draw"]
    assert file_of(envelope).stat().st_size < MB


def test_every_attempt_repeats():
    policy = 'tools.count = { command = ["sh", "-c", "echo >>count; wc -l <count"], effect = "read" }'
    code = (
        f"{TASKS}@task\ndef f(): return [x, random.random()]\nx = call_tool('count')\ny = f().result\nassert x == 3\ny"
    )
    envelope = record(code, policy=policy, max_retries=2)
    assert (envelope["result"][0], len(repeats(envelope)["sandboxes"])) == (3, 6)


def test_packages_are_found_in_the_store(index, monkeypatch):  # noqa: F811
    index.wheel("alpha")
    envelope = record("import alpha, random; [alpha.version, random.random()]", packages=["alpha"])
    visits = len(index.visits)
    assert (repeats(envelope)["result"][0], len(index.visits)) == ("1.0", visits)
    path = file_of(envelope)
    monkeypatch.setenv("CLOCHE_HOME", "elsewhere")
    assert "set of packages" in refusal(path, 125)


def test_a_replay_that_differs_says_how():
    envelope = record("print(call_tool('echo', word='a' + 'bc')['word']); 1", policy=ECHO)
    body = file_of(envelope).read_bytes()[:-64]
    done = cloche("replay", sealed(b'"xyz"'.join(body.rsplit(b'"abc"', 1))), "--json")
    replay = envelope_of(done)
    assert (done.returncode, replay["same"], replay["result"]) == (1, False, None)
    digests = [hashlib.sha256(text).hexdigest()[:16] for text in (b"abc\n", b"xyz\n")]
    assert replay["differences"][0] == {
        "what": "stdout",
        "recorded": f"4 bytes, sha256 {digests[0]}",
        "replayed": f"4 bytes, sha256 {digests[1]}",
    }

    fuel = envelope["execution"]["fuel_consumed"]
    done = cloche("replay", edited(envelope, struct.pack("<Q", fuel), struct.pack("<Q", fuel + 1)))
    assert done.returncode == 1
    assert f"fuel_consumed was {fuel + 1}, and is now {fuel}" in done.stdout.decode()


def test_code_that_asks_for_something_else_is_stopped():
    done = cloche("replay", edited(record("import time; time.time()"), b"time.time()", b"time.time  "))
    assert (done.returncode, b"strayed from the recorded" in done.stdout) == (1, True)


def test_a_recording_is_found_by_its_id_a_prefix_or_its_path():
    done = cloche("run", "--record", "-c", "6 * 7")
    run_id = done.stderr.decode().removeprefix("cloche: recorded: cloche replay ").strip()
    path = folder() / f"{run_id}.recording"
    assert (path.stat().st_mode & 0o777, os.listdir(folder())) == (0o600, [path.name])
    for word in (run_id, run_id[:3], path):
        shown = cloche("replay", word).stdout.decode()
        assert shown.startswith(f"same: {run_id}")
        assert shown.endswith("result: 42\n")
    shutil.copy(path, folder() / f"{run_id[:3]}{'0' * 29}.recording")
    assert "more than one recording" in refusal(run_id[:3])
    assert "no recording" in refusal(run("1")["execution"]["run_id"])
    assert "No such file" in refusal("missing")


def test_a_damaged_or_foreign_recording_is_refused():
    envelope = record("1")
    whole = file_of(envelope).read_bytes()
    for damaged in (whole[:-1], whole[:20], whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]):
        Path("damaged").write_bytes(damaged)
        assert "the recording is damaged" in refusal("damaged")
    assert "malformed" in refusal(sealed(whole[:-70]))
    assert "not a recording" in refusal(sealed(b""))
    assert "of version 3" in refusal(edited(envelope, b"cloche-recording 2", b"cloche-recording 3"))
    for part, name in [("guest_image", "python.image"), ("wasmtime", "libwasmtime.so")]:
        digest = hashlib.sha256((LIBEXEC / name).read_bytes()).hexdigest().encode()
        assert f"another runtime: its {part}" in refusal(edited(envelope, digest, b"0" * 64))


def test_a_forged_recording_cannot_crash_the_replay():
    Path("data").mkdir()
    code = "import os, time; [os.listdir('data'), os.stat('data').st_size, time.time(), os.urandom(3)]"
    body = file_of(record(code, allowed_files=["data"], files={"a": "b"}, compute="low")).read_bytes()[:-64]
    takes = body.index(b"}}") + 2
    draw = random.Random(1)
    statuses = set()
    for _ in range(40):
        forged = bytearray(body)
        forged[draw.randrange(takes, len(body))] = draw.choice([0, 1, 127, 255])
        done = cloche("replay", sealed(bytes(forged)))
        assert done.returncode in (0, 1, 2), done.stderr
        assert done.stderr == b"" or done.stderr.startswith(b"cloche: ")
        statuses.add(done.returncode)
    assert statuses >= {1, 2}


def test_a_recording_past_its_bound_is_only_a_marker():
    envelope = run("import os\nfor _ in range(65): os.urandom(1 << 20)\n1", record=True, seed=1)
    assert (envelope["result"], envelope["execution"]["recording"]) == (1, "too_large")
    assert file_of(envelope).stat().st_size < 4096
    assert "more than the limit of 64 MB" in refusal(file_of(envelope))


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("1", {"input": "hunter2-the-real-key"}),
        ("1", {"files": {"a": "hunter2-the-real-key"}}),
        ("f = open('data/key', 'rb', 0)\nwhile f.read(1): pass\n1", {"allowed_files": ["data"]}),
    ],
)
def test_a_run_that_was_shown_a_secret_is_not_kept(code, fields, monkeypatch):
    monkeypatch.setenv("REAL_KEY", "hunter2-the-real-key")
    Path("data").mkdir()
    Path("data/key").write_text("hunter2-the-real-key")
    envelope = run(code, record=True, policy=SECRET % "example.com", **fields)
    assert (envelope["result"], envelope["execution"]["recording"]) == (1, "holds_secret")
    assert b"hunter2" not in file_of(envelope).read_bytes()
    assert "secrets" in refusal(file_of(envelope))


@pytest.mark.parametrize(("count", "size", "left"), [(3, 400 * MB, 2), (2001, 0, 1999)])
def test_the_oldest_recordings_make_room(count, size, left):
    folder().mkdir()
    old = [folder() / f"{number:032x}.recording" for number in range(count)]
    for number, path in enumerate([folder() / "notes", *old]):
        path.touch()
        os.truncate(path, size)
        os.utime(path, (number, number))
    assert set(folder().iterdir()) >= set(old)
    newest = file_of(record("1"))
    assert set(folder().iterdir()) == {*old[-left:], newest, folder() / "notes"}


def test_a_run_that_cannot_be_recorded_does_not_start(monkeypatch):
    monkeypatch.setenv("CLOCHE_HOME", os.getcwd())
    folder().touch()
    assert error("call_tool('echo')", policy=ECHO, record=True)["error_type"] == "unavailable"
    assert not Path("calls").exists()


def test_only_wasm_records():
    assert "recording" not in run("1")["execution"]
    assert not folder().exists()
    assert record("import subprocess")["execution"]["engine"] == "wasm"
    for language, fields in [("python", {"engine": "process"}), ("shell", {})]:
        refused = error("1", language, record=True, **fields)
        assert (refused["error_type"], "only the wasm engine" in refused["message"]) == ("invalid_request", True)


@pytest.mark.sdk
def test_a_live_sandbox_is_not_recorded():
    with pytest.raises(sdk.RunError, match="cannot be recorded"):
        sdk.Sandbox(engine="wasm", record=True)
    with sdk.Sandbox(engine="wasm") as sandbox:
        assert sandbox.run("1", record=True).error.error_type == "invalid_request"
        assert sandbox.run("1").result == 1


def test_files_outside_output_repeat_in_tasks_too():
    code = """open('top', 'wb').write(os.urandom(9))
@task()
def inner(): open('big', 'w').truncate(17 * 2**20)
@task()
def main(): return inner()['files_omitted']"""
    envelope = record(TASKS + code)
    assert (list(envelope["files"]), repeats(envelope)["result"]) == (["top"], [{"name": "big", "size": 17 * MB}])
