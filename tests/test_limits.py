import time

import pytest

from support import ask, batch, descendants, error, only, result, run, started, status_of

pytestmark = pytest.mark.engines

SPIN = {"python": "print('a', end='')\nwhile True: pass", "js": "process.stdout.write('a'); for (;;);"}


@pytest.mark.parametrize("language", SPIN)
@pytest.mark.parametrize(
    ("limit", "error_type", "value", "flag"),
    [
        ({"timeout": "200ms", "cpu": "20s"}, "timeout", "200 ms", "--timeout"),
        ({"cpu": "200ms"}, "cpu_limit", "200 ms", "--cpu"),
        only("wasm", {"compute": 5e6}, "fuel_exhausted", "5000000", "--compute"),
    ],
)
def test_a_spin_is_stopped(engine, language, limit, error_type, value, flag):
    envelope = run(SPIN[language], language, **limit)
    assert (envelope["error"]["error_type"], envelope["stdout"]) == (error_type, "a")
    assert value in envelope["error"]["message"]
    assert flag in envelope["error"]["hint"]
    execution = envelope["execution"]
    assert (execution["ended"], execution["exit_code"], execution["teardown"]) == ("killed", None, "verified")
    assert execution["fuel_consumed"] >= 5e6 if engine == "wasm" else execution["fuel_consumed"] is None


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import time; time.sleep(600)"),
        ("python", "import asyncio; await asyncio.Event().wait()"),
        ("python", "import os; os.read(6, 1)"),
        ("python", "while True: print('x' * 100_000)"),
        ("python", "import os\nwhile True: os.urandom(50_000_000)"),
        ("js", "setInterval(() => {}, 1e5)"),
        ("js", "const again = () => Promise.resolve().then(again) && 0; again()"),
    ],
)
def test_a_timeout_ends_waiting_and_flooding(language, code):
    assert error(code, language, timeout="200ms", cpu="20s")["error_type"] == "timeout"


def test_cpu_defaults_to_the_timeout_when_only_that_is_given():
    assert error(SPIN["js"], "js", timeout="100ms")["error_type"] == "timeout"


def test_sleeping_uses_no_cpu():
    execution = run("await new Promise((done) => setTimeout(done, 600))", "js", cpu="300ms")["execution"]
    assert execution["ended"] == "returned"
    assert execution["duration_ms"] >= 600


@pytest.mark.engines("wasm")
def test_fuel_is_exact():
    needed = run("sum(range(1000))", seed=1)["execution"]["fuel_consumed"]
    assert result("sum(range(1000))", seed=1, compute=needed + 1) == 499500
    assert error("sum(range(1000))", seed=1, compute=needed - 1000)["error_type"] == "fuel_exhausted"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "a = []\nwhile True:\n  try: a.append(bytes(10**6))\n  except MemoryError: print('caught')"),
        ("python", "[0] * 10**9"),
        ("js", "const a = []; for (;;) try { a.push({}) } catch { console.log('caught') }"),
        only("wasm", "js", "new ArrayBuffer(1e9)"),
    ],
)
def test_the_memory_limit_cannot_be_caught(language, code):
    envelope = run(code, language, ram="32MB")
    assert (envelope["error"]["error_type"], envelope["stdout"]) == ("memory_limit", "")
    assert "32 MB" in envelope["error"]["message"]
    assert envelope["execution"]["ram_used"] <= 32 * 2**20


def test_ram_used_is_the_peak():
    assert 29e6 < run("len(b'x' * 30_000_000)", ram="32MB")["execution"]["ram_used"] < 32 * 2**20


def test_garbage_is_collected_before_the_limit_is_reached():
    assert result("for (let i = 0; i < 1e6; i++) { const a = { b: {} }; a.b.a = a }; 1", "js", ram="16MB") == 1


@pytest.mark.parametrize(
    "code",
    [
        "open('a', 'wb').write(bytes(2_000_000))",
        only("wasm", "open('/tmp/a', 'wb').truncate(2**40)"),
        only("wasm", "f = open('a', 'wb', 0); f.seek(2**62); f.write(b'x')"),
        "for i in range(10**6): open(str(i), 'w').close()",
        "import os\nfor i in range(10**6): os.mkdir(f'/tmp/{i}')",
        "import os\nkept = []\nwhile True:\n  kept.append(open('a', 'wb', 0)); kept[-1].write(bytes(10**5)); os.remove('a')",
    ],
)
def test_scratch_space_is_bounded(code):
    assert "--disk" in error(code, disk="1MB")["hint"]


def test_scratch_space_is_given_back():
    assert (
        result("import os\nfor _ in range(50):\n  open('a', 'wb').write(bytes(900_000)); os.remove('a')\n1", disk="1MB")
        == 1
    )


def test_output_keeps_its_head_and_tail():
    envelope = run("import sys\nfor i in range(10000): print(i)\nsys.stderr.write('e')", max_output=1000)
    assert envelope["truncated"] == {"stdout": 48890, "stderr": 1}
    assert envelope["stdout"].startswith("0\n1\n")
    assert envelope["stdout"].endswith("9998\n9999\n")
    assert len(envelope["stdout"]) == 1000


def test_output_at_the_limit_is_whole():
    envelope = run("print('€' * 333)", max_output=1000)
    assert (envelope["stdout"], envelope["truncated"]) == ("€" * 333 + "\n", None)


def test_too_much_in_output_is_refused():
    code = "import os; os.mkdir('output'); open('a', 'wb').truncate(10**7)\nfor i in range(30): os.link('a', f'output/{i}')"
    assert error(code)["error_type"] == "result_limit"


def test_rich_outputs_are_bounded():
    assert error("import cloche\nwhile True: cloche.display('x' * 100_000)")["error_type"] == "result_limit"


def test_each_retry_is_a_fresh_sandbox():
    envelope = run("import os\nprint(os.listdir())\nopen('a', 'w')\n1 / 0", max_retries=2)
    assert (envelope["stdout"], envelope["execution"]["retries"]) == ("['main.py']\n", 2)


def test_retries_stop_at_the_first_success():
    answers = batch(*[{"code": "import random; assert random.random() < 0.3", "max_retries": 200}] * 30)
    assert all(answer["success"] for answer in answers)
    assert 0 < max(answer["execution"]["retries"] for answer in answers) < 200


@pytest.mark.parametrize("code", ["(", "call_tool('a')"])
def test_what_would_fail_again_is_not_retried(code):
    assert run(code, max_retries=3)["execution"]["retries"] == 0


@pytest.mark.resources
@pytest.mark.parametrize("size", [2_000_000, 100_000])
@pytest.mark.engines("wasm")
def test_holes_in_the_workers_heap_do_not_get_around_the_disk_limit(size):
    code = f"""
for i in range(400):
    for j in range({4_000_000 // size}): open(f"{{i}}-{{j}}", "wb").truncate({size} + i * 64)
    for j in range({4_000_000 // size}): open(f"{{i}}-{{j}}", "r+b").truncate(1)"""
    with started("batch", "-", "--jobs", 1) as process:
        ask(process, {"code": code, "disk": "16MB"})
        assert int(status_of(descendants(process.pid)[0])["VmHWM"].split()[0]) < 120 * 1024


def test_the_compilers_time_counts_as_the_guests():
    code = """const fs = require('fs');
for (let i = 0; ; i++) { fs.writeFileSync(`${i}.ts`, 'type A = { a: 1 };'.repeat(2e4)); require(`./${i}.ts`); console.log() }"""
    envelope = run(code, "js", cpu="500ms")
    assert envelope["error"]["error_type"] == "cpu_limit"
    assert envelope["execution"]["cpu_ms"] < 400


def test_links_and_names_in_output_count_against_disk():
    code = (
        "import os; os.mkdir('output'); open('a', 'wb').truncate(10**6)\nfor i in range(9): os.link('a', f'output/{i}')"
    )
    assert error(code, disk="2MB")["error_type"] == "result_limit"


def test_files_in_output_outlast_a_timeout():
    assert run("import os; os.mkdir('output'); open('output/a', 'w').write('b')\nwhile 1: 0", timeout="300ms")[
        "files"
    ] == {"a": "b"}


def test_a_slow_reader_does_not_use_up_the_timeout():
    with started("run", "-c", "for _ in range(500): print('x' * 999)", "--timeout", "1s") as process:
        time.sleep(2)
        assert (len(process.stdout.read()), process.wait(30)) == (500_000, 0)
