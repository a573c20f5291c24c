import json
import re
import subprocess

import pytest

from support import Caller, cloche, envelope_of, on_terminal, started


def test_output_then_the_result():
    done = cloche("run", "-c", "import sys; print('a', end=''); print('e', file=sys.stderr); {'k': [1]}")
    assert (done.returncode, done.stdout, done.stderr) == (0, b'a\n{"k":[1]}\n', b"e\n")


def test_no_result_prints_nothing_and_a_pipe_gets_exact_bytes():
    assert cloche("run", "-c", r"import os; n = os.write(1, b'\x1b\xff')").stdout == b"\x1b\xff"


def test_output_is_streamed():
    with started("run", "-c", "print('now'); import time; time.sleep(600)", "--timeout", "1h") as process:
        assert process.stdout.readline() == b"now\n"


def test_cut_output_is_said():
    done = cloche("run", "-c", "print('x' * 5000)", "--max-output", "1KB")
    assert len(done.stdout) == 1024
    assert b"--max-output" in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["-c", "1 / 0"], 1, "ZeroDivisionError: division by zero"),
        (["-c", "while 1: 0", "--cpu=50ms"], 124, "main.py used more than 50 ms of CPU and was stopped\nhint: raise"),
        (["-c", "1", "--engine", "vm"], 125, "the vm engine"),
        (["missing.py"], 2, "cannot open missing.py: No such file"),
        ([], 2, "neither code nor file"),
        (["-c", "1", "--timout", "1s"], 2, "the nearest is --timeout"),
        (["-c", "1", "--timeo", "1s"], 2, "unknown flag --timeo;"),
        (["-c", "1", "-timeout", "1s"], 2, "unknown flag -timeout;"),
        (["-:x"], 2, "unknown flag -:x;"),
        (["-c=1"], 2, "unknown flag -c=1;"),
        (["-c", "1", "--timeout", "5"], 2, '"5s" for seconds'),
        (["-c", "1", "--ram"], 2, "--ram needs a value"),
        (["-c", "1", "--json=1"], 2, "takes no value"),
        (["-c", "1", "-c", "2"], 2, "twice"),
        (["-c", "1", "a.py"], 2, "both"),
        (["a.py", "b"], 2, "after --"),
        (["-c", "1", "--input", "hello"], 2, "own quotes"),
        (["-c", "1", "--input", '1, "ram": 1'], 2, "not valid JSON"),
        (["-c", "1", "--copy", "none"], 2, "cannot open none"),
        (["-", "--stdin", "-"], 2, "only once"),
        (["-c", b"'\xe9'"], 2, "not UTF-8"),
    ],
)
def test_status_and_message(words, status, said):
    done = cloche("run", *words)
    assert (done.returncode, done.stdout) == (status, b"")
    assert said in done.stderr.decode()


def test_a_wrong_flag_is_an_envelope_under_json():
    assert envelope_of(cloche("run", "--nonsense", "--json"))["error"]["error_type"] == "invalid_request"


def test_the_inputs(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.bin").write_bytes(b"\xff")
    (tmp_path / "b.txt").write_text("b")
    (tmp_path / "in.json").write_text('{\r\n"n": "é"}\r\n', encoding="utf-16")
    code = "import cloche, sys; [cloche.input, sys.stdin.read(), open('data/a.bin', 'rb').read()[0], open('b.txt').read(), sys.argv[1:]]"
    flags = ["--input-file", "in.json", "--stdin", "-", "--copy", "./data/a.bin", "--copy", tmp_path / "b.txt"]
    done = cloche("run", "-c", code, *flags, "--", "--json", "x", stdin="piped")
    assert json.loads(done.stdout) == [{"n": "é"}, "piped", 255, "b", ["--json", "x"]]


def test_code_from_standard_input():
    assert cloche("run", "-", stdin="```js\n[1, 2].length\n```").stdout == b"2\n"


def test_a_flag_overrides_the_request():
    assert (
        cloche(
            "run", "--request", "-", "--input", "2", stdin='{"code": "cloche.input", "language": "js", "input": 1}'
        ).stdout
        == b"2\n"
    )


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_guest_cannot_drive_the_terminal(flags):
    shown = on_terminal("run", "-c", r"print('\x1b]0;title\x07\x9b2J é'); raise ValueError('\x1b[2J')", *flags)
    assert not re.search("[\x1b\x07\x9b]", shown)
    assert r"\u001b]0;title\u0007\u009b2J é" in shown


def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([Caller.program, "run", "-c", "1"], stdout=full, stderr=subprocess.PIPE, timeout=60)
    assert done.returncode == 125
    assert b"No space" in done.stderr


def test_version_and_unknown_verb():
    assert re.fullmatch(rb"cloche \d+\.\d+\.\d+\n", cloche("--version").stdout)
    done = cloche("bacth")
    assert done.returncode == 2
    assert b"cloche batch" in done.stderr


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["help", "batch"]])
def test_help_has_examples(words):
    done = cloche(*words)
    assert done.returncode == 0
    assert b"Examples:\n  cloche " in done.stdout
