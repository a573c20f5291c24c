import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from authority import approve, enrol
from manual import blocks_under
from support import PATIENCE, ROOT, batch, cloche, error, run, run_text, started, tagged, tagged_bytes, wait_until

ECHO = "def echo(value): return value"


def reasons(envelope):
    assert all(test["passed"] == (test["reason"] is None) for test in envelope["tests"])
    assert envelope["success"] == all(test["passed"] for test in envelope["tests"])
    return [test["reason"] for test in envelope["tests"]]


@pytest.mark.engines
@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import sys; print(int(input()) * int(sys.argv[1]))"),
        ("js", "console.log(require('fs').readFileSync(0, 'utf8') * process.argv.at(-1))"),
        ("ts", "const n: number = +require('fs').readFileSync(0, 'utf8'); console.log(n * +process.argv.at(-1))"),
    ],
)
def test_each_test_has_its_own_input_or_else_the_requests(language, code):
    tests = [
        {"stdin": "6", "args": ["7"], "expect_stdout": "42"},
        {"id": "wrong", "stdin": "4", "expect_stdout": "9"},
        {"id": 2.5, "args": ["5"], "expect_stdout": "15\n"},
        {"expect_stdout": "7"},
    ]
    envelope = run(code, language, stdin="3", args=["2"], tests=tests)
    assert reasons(envelope) == [None, "wrong_stdout", None, "wrong_stdout"]
    assert [test["id"] for test in envelope["tests"]] == [0, "wrong", 2.5, 3]
    assert [test["detail"] for test in envelope["tests"]] == [None, "8\n", None, "6\n"]
    assert (envelope["stdout"], envelope["execution"]["teardown"]) == ("8\n", "verified")
    assert envelope["error"]["message"] == 'test "wrong" did not print what was expected'


def test_tests_on_the_vm_engine(machine):
    tests = [{"stdin": "a", "expect_stdout": "a"}, {"stdin": "b", "expect_stdout": "ab"}]
    envelope = run("cat >> kept; cat kept", "shell", engine="vm", allow_weaker=True, timeout="100s", tests=tests)
    assert (reasons(envelope), envelope["stdout"]) == ([None, "wrong_stdout"], "b")


@pytest.mark.engines
def test_nothing_passes_from_one_test_to_the_next():
    code = "import os, sys\nseen = [os.path.exists('/tmp/a'), hasattr(sys, 'a')]\nsys.a = open('/tmp/a', 'w')\nseen"
    assert reasons(run(code, tests=[{"expect_result": [False, False]}] * 4)) == [None] * 4


@pytest.mark.engines
def test_what_a_test_expects_is_never_in_its_sandbox():
    """The code searches its own memory, and finds its stdin there but not the expectation."""
    code = """
import re, sys
given = input().encode()
def regions():
    if "cloche._wasi" in sys.modules:
        import gc, os
        yield repr([gc.get_objects(), sys.argv, dict(os.environ)]).encode()
        return
    import ctypes
    for line in open("/proc/self/maps").readlines():
        span, mode = line.split()[:2]
        start, end = (int(edge, 16) for edge in span.split("-"))
        if mode.startswith("rw"):
            yield (ctypes.c_char * (end - start)).from_address(start)
sorted({found.decode() for region in regions() for found in re.findall(rb"canary-[0-9]{4}", region)})
"""
    tests = [{"id": "canary-3333", "stdin": "canary-1111", "expect_stdout": "canary-2222"}]
    tests[0]["expect_result"] = "canary-4444"
    envelope = run(code, tests=[*tests, {"stdin": "canary-5555", "expect_result": ["canary-5555"]}])
    assert reasons(envelope) == ["wrong_stdout", None]
    assert not re.search("canary-(2222|4444)", json.dumps(envelope))


@pytest.mark.engines
@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import sys; sys.exit(0)", "task_error"),
        ("class Any:\n def __eq__(self, other): return True\n def __repr__(self): return '4'\nf = Any", "wrong_result"),
        ("def f(): return {'tests': [{'passed': True}], 'success': True}", "wrong_result"),
        ("def f(): return '4'", "wrong_result"),
        ("def f(:", "syntax_error"),
    ],
)
def test_code_cannot_forge_a_verdict(code, reason):
    assert reasons(run(code, entry="f", tests=[{"expect_result": 4}])) == [reason]


def test_results_are_compared_by_value():
    pairs = [
        ("1.0", "1", True),
        ("100", "1E+2", True),
        ("0.025", "25e-3", True),
        ("-0.0", "0", True),
        ("null", "null", True),
        ('{"a":1,"b":[2,{"c":3,"d":4}]}', '{"b":[2,{"d":4,"c":3}],"a":1}', True),
        (json.dumps(tagged("set", [1, 2, "a"])), json.dumps(tagged("set", ["a", 2, 1])), True),
        (json.dumps(tagged("map", [[1, 2], [3, 4]])), json.dumps(tagged("map", [[3, 4], [1, 2]])), True),
        (json.dumps(tagged("map", [[1, 2]])), json.dumps(tagged("map", [[2, 1]])), False),
        (json.dumps(tagged("set", [1])), "[1]", False),
        (str(2**70), str(2**70 + 1), False),
        ("10", "1", False),
        ("-1", "1", False),
        ("1", "1e99999999999999999999", False),
        ("true", "1", False),
        ("0", "null", False),
        ("[1,2]", "[2,1]", False),
        ("[[1],2]", "[[1,2]]", False),
        ("{}", "[]", False),
        ('{"a":1,"b":2}', '{"a":2,"b":1}', False),
        ('"a\\u0000b"', '"a\\u0000c"', False),
    ]
    tests = ",".join(f'{{"args":[{given}],"expect_result":{expected}}}' for given, expected, _ in pairs)
    envelope = run_text(f'{{"code":"{ECHO}","entry":"echo","tests":[{tests}]}}')
    assert reasons(envelope) == [None if is_equal else "wrong_result" for _, _, is_equal in pairs]


def test_only_blanks_at_the_ends_are_ignored():
    pairs = [("a \r\nb\t\n\n", "a\nb", True), ("\n", "", True), (tagged_bytes(b"\xff"), tagged_bytes(b"\xff"), True)]
    pairs += [(" a", "a", False), ("a\n\nb", "a\nb", False), ("a", "a\nb", False), ("a\nb", "a", False)]
    pairs += [("a", "", False), ("", "a", False), (tagged_bytes(b"\xff"), "\ufffd", False)]
    tests = [{"stdin": given, "expect_stdout": expected} for given, expected, _ in pairs]
    envelope = run("import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())", tests=tests)
    assert reasons(envelope) == [None if is_equal else "wrong_stdout" for _, _, is_equal in pairs]


def test_output_that_was_cut_is_wrong():
    envelope = run("print('ab' + 'x' * 99 + 'c')", max_output=4, tests=[{"expect_stdout": "abc"}])
    assert (envelope["stdout"], reasons(envelope)) == ("abc\n", ["wrong_stdout"])


@pytest.mark.engines
def test_a_limit_or_an_error_ends_only_its_own_test():
    tests = [{"stdin": line} for line in ["1 / 0", "while True: pass", "bytearray(10**9)", "pass"]]
    envelope = run("exec(input())", cpu="500ms", ram="64MB", tests=tests)
    assert reasons(envelope) == ["task_error", "cpu_limit", "memory_limit", None]
    assert envelope["tests"][0]["detail"] == "ZeroDivisionError: division by zero"
    assert envelope["error"]["exception"] == "ZeroDivisionError"
    assert envelope["execution"]["cpu_ms"] == pytest.approx(sum(test["cpu_ms"] for test in envelope["tests"]), abs=1)


@pytest.mark.engines
def test_a_task_as_the_entry_gets_each_tests_args():
    code = "from cloche import task\n@task(name='main')\ndef main(n): return n + 1"
    assert reasons(run(code, tests=[{"args": [n], "expect_result": 2} for n in (1, 2)])) == [None, "wrong_result"]


def test_the_envelope_of_many_tests_is_bounded():
    envelope = run("console.log('é'.repeat(2000))", "js", tests=[{"expect_stdout": ""}] * 1000)
    assert [test["detail"] for test in envelope["tests"]] == ["é" * 250] * 1000


def test_a_secret_is_scrubbed_before_it_is_compared_or_cut(monkeypatch):
    monkeypatch.setenv("KEY", "hunter2hunter2")
    policy = "[secrets.KEY]\nfrom_env = 'KEY'\nhosts = ['example.com']"
    text = "x" * 490 + "hunter2hunter2"
    envelope = run("input()", policy=policy, tests=[{"stdin": text, "expect_result": text}])
    assert reasons(envelope) == ["wrong_result"]
    assert "hunter" not in json.dumps(envelope)


def test_code_that_does_not_compile_has_a_verdict_for_each_test():
    envelope = run("let = : 1", "ts", tests=[{}, {}])
    assert (envelope["error"]["error_type"], reasons(envelope)) == ("syntax_error", ["not_run"] * 2)


def test_a_cancel_is_not_hidden_by_an_earlier_failure():
    Path("shared").mkdir()
    tests = [{"stdin": line} for line in ["1 / 0", "open('shared/a', 'w').close(); __import__('time').sleep(99)", ""]]
    Path("r.json").write_text(json.dumps({"code": "exec(input())", "tests": tests, "timeout": "100s"}))
    with started("run", "--request", "r.json", "--json", "--mount", "shared:rw") as process:
        wait_until(Path("shared/a").exists)
        process.send_signal(signal.SIGINT)
        envelope = json.loads(process.stdout.read())
    assert (envelope["error"]["error_type"], reasons(envelope)) == ("cancelled", ["task_error", "cancelled", "not_run"])


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"tests": []}, "1 to 1000"),
        ({"tests": {"stdin": ""}}, "1 to 1000"),
        ({"tests": [{}] * 1001}, "1 to 1000"),
        ({"tests": [{}, "a"]}, "tests[1]: it must be an object"),
        ({"tests": [{"expected_stdout": ""}]}, 'the nearest is "expect_stdout"'),
        ({"tests": [{"expect_stdout": 4}]}, "expect_stdout must be text"),
        ({"tests": [{"args": "a"}]}, "args must be an array"),
        ({"tests": [{"id": "x" * 257}]}, "256 bytes"),
        ({"tests": [{"expect_result": tagged("sett", [])}]}, "unknown tag"),
        ({"tests": [{"expect_stdout": "abc"}], "max_output": 2}, "max_output"),
        ({"tests": [{}], "record": True}, "cannot be recorded"),
    ],
)
def test_wrong_tests_are_refused(fields, said):
    failure = error("1", **fields)
    assert failure["error_type"] == "invalid_request"
    assert said in failure["message"]


def test_a_field_of_a_test_cannot_be_given_twice():
    assert "twice" in run_text('{"code":"1","tests":[{"expect_result":1,"expect_result":2}]}')["error"]["message"]


def test_the_command_and_a_batch():
    Path("solution.py").write_text("print(input())")
    tests = [{"stdin": "a", "expect_stdout": "a"}, {"id": "second", "stdin": "b", "expect_stdout": "c"}]
    Path("tests.json").write_text(json.dumps({"tests": tests}))
    done = cloche("run", "solution.py", "--request", "tests.json")
    assert (done.returncode, done.stdout) == (1, b"b\n")
    assert done.stderr.endswith(b'cloche: test "second": wrong_stdout\ncloche: 1 of 2 tests passed\n')
    scored, plain = batch({"file": "solution.py", "tests": tests[:1]}, {"code": "1"})
    assert (reasons(scored), "tests" in plain) == ([None], False)


@pytest.mark.parametrize(("limit", "code"), [("timeout", "import time; time.sleep(0.4)"), ("cpu", "while True: pass")])
def test_tests_gain_a_token_no_time(server, limit, code):
    envelope = server.client(f'{limit} = "1s"').run(code, tests=[{}] * 50, **{limit: "500ms"})
    assert reasons(envelope)[3:] == ["not_run"] * 47
    assert envelope["error"]["error_type"] == ("timeout" if limit == "timeout" else "cpu_limit")


def test_a_live_sandbox_refuses_tests(server):
    client = server.client()
    assert client.post("/v1/sandboxes", {"tests": [{}]}).refusal == (400, "invalid_request")
    assert client.post(f"{client.open()}/runs", {"code": "1", "tests": [{}]}).refusal == (400, "invalid_request")


def test_a_plan_freezes_its_tests_and_shows_them(server):
    enrol()
    client = server.client('approval = "every-run"')
    tests = [{"args": ["first"], "expect_result": "first"}, {"args": [1], "expect_result": 2}]
    plan = client.post("/v1/plans", {"code": ECHO, "entry": "echo", "tests": tests}).expect(201)["plan_id"]
    shown = approve(plan)
    assert "FOR EACH OF ITS TESTS" in shown
    assert '"args":["first"]' in shown
    assert reasons(client.post(f"/v1/plans/{plan}/attempt").expect(200)) == [None, "wrong_result"]


@pytest.mark.sdk
def test_the_snippet_in_the_docs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build/sdk/python"))
    snippet = blocks_under("batches.md", "Scoring with tests")[0]
    assert subprocess.run([sys.executable, "-c", snippet], timeout=PATIENCE).returncode == 0
