import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import ROOT, ask, batch, cloche, descendants, lines_of, on_terminal, started, status_of, wait_until


def answers_in(data):
    return [json.loads(line) for line in data.splitlines()]


def test_answers_keep_their_order():
    requests = [{"id": i, "code": f"import time; time.sleep({(i % 7) / 500}); {i}"} for i in range(100)]
    assert [(answer["id"], answer["result"]) for answer in batch(*requests, jobs=8)] == [(i, i) for i in range(100)]


def test_a_bad_line_gets_its_error_and_the_rest_go_on():
    text = b'{"code": "1"}\r\n\r\n{oops\r\n{"id": "x", "cod": "1"}\n\xff\n  \t\n{"code": "2"}'
    done = cloche("batch", "-", stdin=text)
    answers = answers_in(done.stdout)
    assert done.returncode == 0
    assert [answer["result"] for answer in answers] == [1, None, None, None, 2]
    assert [answer["error"]["message"][:7] for answer in answers[1:4]] == ["line 3:", "line 4:", "line 5:"]
    assert answers[2]["id"] == "x"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(encoding, end):
    # Long enough that reads end inside characters.
    text = "😀é" * 50_000
    line = json.dumps({"code": f"'{text}'"}, ensure_ascii=False)
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    data = (mark + end.join([line, "", line, line, ""])).encode(encoding)
    assert [answer["result"] for answer in answers_in(cloche("batch", "-", stdin=data).stdout)] == [text] * 3


def test_flags_are_defaults():
    requests = lines_of(
        {"code": "cloche.input"}, {"code": "cloche.input", "input": 2}, {"code": "None", "language": "py"}
    )
    done = cloche("batch", "-", "--lang", "js", "--input", "1", stdin=requests)
    assert [(a["success"], a["result"]) for a in answers_in(done.stdout)] == [(True, 1), (True, 2), (True, None)]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "needs a file"),
        (["none"], "cannot open none"),
        (["."], "directory"),
        (["-", "--ram", "lots"], "ram"),
        (["-", "--jobs", "0"], "--jobs"),
        (["-", "--resume"], "--output"),
        (["-", "--output", "none/a"], "cannot write none/a"),
    ],
)
def test_a_wrong_command_runs_nothing(words, said):
    done = cloche("batch", *words, stdin=lines_of({"code": "1"}))
    assert (done.returncode, done.stdout) == (2, b"")
    assert said in done.stderr.decode()


def test_a_long_line_within_the_limit():
    (answer,) = batch({"code": "import os; os.path.getsize('a')", "files": {"a": "x" * 70_000_000}})
    assert answer["result"] == 70_000_000


@pytest.mark.resources
def test_a_line_of_a_gigabyte_is_refused_in_little_memory():
    with started("batch", "-") as process:
        process.stdin.write(b'{"code": "')
        for _ in range(1024):
            process.stdin.write(b"x" * 2**20)
        process.stdin.write(b'"}\n')
        assert "400 MB" in ask(process, {"code": "1"})["error"]["message"]
        assert json.loads(process.stdout.readline())["result"] == 1
        assert int(status_of(process.pid)["VmHWM"].split()[0]) < 64 * 1024


@pytest.mark.resources
def test_memory_and_descriptors_stay_flat():
    mix = [{"code": "print(1)"}, {"code": "1 / 0"}, {"code": "fetch('a')", "language": "js"}, {"bad": 1}]
    mix += [{"code": "cloche.task({ name: 'main' }, async () => 1)", "language": "js"}]
    mix += [{"code": "require('fs').writeFileSync('a', 'b'); process.exit(1)", "language": "js", "stdin": "x" * 999}]

    def usage_after(rounds):
        for _ in range(rounds):
            for request in mix:
                ask(process, request)
        pids = [process.pid, *descendants(process.pid)]
        return sum(int(status_of(pid)["RssAnon"].split()[0]) for pid in pids), [
            len(os.listdir(f"/proc/{pid}/fd")) for pid in pids
        ]

    with started("batch", "-", "--jobs", 1) as process:
        (memory, descriptors), (memory_later, descriptors_later) = usage_after(600), usage_after(2000)
    assert descriptors_later == descriptors
    assert memory_later - memory < 1024


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_resume_after_an_interruption(number):
    Path("in").write_text(
        "{broken\n\n" + lines_of(*({"id": i, "code": "import time; time.sleep(0.01)"} for i in range(150)))
    )
    out = Path("out")
    with started("batch", "in", "--output", out, "--resume") as process:
        wait_until(lambda: out.exists() and out.read_bytes().count(b"\n") > 10)
        process.send_signal(number)
        assert process.wait(30) in (130, -signal.SIGKILL)
    before = out.read_bytes().rpartition(b"\n")[0] + b"\n"
    assert before.count(b"\n") < 151
    out.write_bytes(before + b'{"id":7,"succ')

    assert cloche("batch", "in", "--output", out, "--resume").returncode == 0
    assert out.read_bytes().startswith(before)
    assert [(a["id"], a["success"]) for a in answers_in(out.read_bytes())] == [
        (None, False),
        *((i, True) for i in range(150)),
    ]


@pytest.mark.parametrize(
    ("held", "flags", "said"),
    [
        ('{"id":1,"success":true}\n', [], "--resume"),
        ('{"id":2,"success":true}\n', ["--resume"], "not the answer"),
        ('{"id":1,"success":true}\n' * 2, ["--resume"], "not the answer"),
        ("my notes", ["--resume"], "not the answer"),
    ],
)
def test_an_output_file_is_never_spoilt(held, flags, said):
    Path("out").write_text(held)
    done = cloche("batch", "-", "--output", "out", *flags, stdin=lines_of({"id": 1, "code": "1"}))
    assert (done.returncode, Path("out").read_text()) == (2, held)
    assert said in done.stderr.decode()


def test_progress_is_shown_on_a_terminal():
    Path("in").write_text(lines_of({"code": "1"}, {"code": "1 / 0"}))
    assert "] 100%  2 done, 1 failed" in on_terminal("batch", "in", "--output", "out")


def test_answers_that_cannot_be_written_stop_the_batch():
    done = cloche("batch", "-", "--output", "/dev/full", stdin=lines_of(*[{"code": "1"}] * 5))
    assert done.returncode == 125


def test_a_reader_that_goes_away_ends_the_batch():
    Path("in").write_text(lines_of(*[{"code": "1"}] * 100_000))
    with started("batch", "in", stdin=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(30) != 0


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--ray", "auto", "--policy", "policy.toml"], 2, "each node would have caps of its own"),
        (["--supervisor", "./socket"], 2, "--supervisor needs --ray"),
        (["--ray", ""], 2, "--ray needs an address"),
        (["--ray", "auto", "--supervisor", "./socket"], 2, "CLOCHE_TOKEN"),
        (["--ray", "auto"], 125, "--ray needs Ray"),
    ],
)
def test_what_ray_lacks_is_told(flags, status, said):
    """tests/integrations/ray has the rest."""
    Path("ray.py").write_text("raise ImportError('it is hidden')")
    variables = {"PYTHONPATH": f"{Path.cwd()}:{ROOT}/build/sdk/python", "CLOCHE_TOKEN": ""}
    done = cloche("batch", "-", *flags, stdin='{"code": "1"}\n[\n', env=variables)
    assert (done.returncode, done.stdout, said in done.stderr.decode()) == (status, b"", True), done.stderr


def test_ray_needs_a_python_that_has_the_package():
    Path("cloche.py").write_text("open('imported', 'w')")
    for variables, said in [({"PYTHONPATH": ""}, b"cannot import the package"), ({"PATH": "."}, b"no python3 on PATH")]:
        done = cloche("batch", "-", "--ray", "auto", "--output", "answers", env=variables)
        assert (done.returncode, said in done.stderr, b"`ray` extra" in done.stderr) == (125, True, True), done.stderr
    assert not Path("imported").exists()


def test_a_wheels_command_drives_ray_from_its_own_environment():
    libexec = Path("env/lib/python3.12/site-packages/cloche/_bundle/libexec/cloche").absolute()
    libexec.mkdir(parents=True)
    Path("env/pyvenv.cfg").touch()
    done = cloche("batch", "-", "--ray", "auto", env={"CLOCHE_LIBEXEC": str(libexec)})
    assert (done.returncode, f"cannot start {Path.cwd()}/env/bin/python" in done.stderr.decode()) == (125, True)
