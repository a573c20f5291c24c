import os
import socket
import struct
import sys
from pathlib import Path

import pytest

from support import LIBEXEC, ask, batch, cloche, descendants, envelope_of, error, only, result, run, started, status_of

pytestmark = pytest.mark.engines


@pytest.mark.engines("wasm")
def test_no_host_file_is_visible(tmp_path):
    (tmp_path / "secret").write_text("s")
    paths = [str(tmp_path / "secret"), "secret", "/etc/passwd", "/proc/self", "../../../etc", "/usr/../etc", "/usr/bin"]
    assert result(f"import os; [os.path.exists(p) for p in {paths}]") == [False] * len(paths)
    listed = result("['/', '/usr'].map((path) => require('fs').readdirSync(path, { recursive: path != '/' }))", "js")
    assert listed == [
        ["dev", "home", "mnt", "sandbox", "tmp", "usr"],
        ["lib", "lib/cloche", "lib/cloche/runner.js", "lib/cloche/tables"],
    ]


def test_a_files_folder_is_not_mounted(tmp_path):
    (tmp_path / "data.json").write_text("1")
    (tmp_path / "a.py").write_text("import os; os.listdir()")
    assert envelope_of(cloche("run", "a.py", "--json"))["result"] == ["a.py"]


def test_the_compiler_reads_no_host_file(tmp_path):
    (tmp_path / "secret.ts").write_text("export default 'hidden'")
    assert "Cannot find module" in error(f"import s from '{tmp_path}/secret.ts'; s", "ts")["message"]


def test_only_the_variables_that_are_passed(engine):
    words = ["run", "-c", "import os; dict(os.environ)", "--env", "A", "--env", "C=3", "--env", "UNSET", "--json"]
    seen = envelope_of(cloche(*words, env={"A": "1", "B": "2"}))["result"]
    for name in {"wasm": [], "process": ["PATH", "LANG", "TERM", "OMP_NUM_THREADS"]}[engine]:
        del seen[name]
    assert seen == {"HOME": "/sandbox", "A": "1", "C": "3"}


@pytest.mark.parametrize(
    ("language", "code"),
    [
        only("wasm", "python", "import socket; socket.create_connection(('127.0.0.1', PORT))"),
        only("wasm", "python", "import socket; socket.socket().connect(('127.0.0.1', PORT))"),
        ("python", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:PORT/')"),
        ("python", "import urllib.request; urllib.request.urlopen('https://127.0.0.1:PORT/')"),
        ("js", "await fetch('http://127.0.0.1:PORT/')"),
    ],
)
def test_there_is_no_network(language, code):
    with socket.create_server(("127.0.0.1", 0)) as server:
        failure = error(code.replace("PORT", str(server.getsockname()[1])), language)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert (failure["error_type"], failure["line"]) == ("denied", 1)


def test_a_refusal_can_be_caught_and_is_recorded():
    envelope = run("await callTool('pay', {}).catch((e) => e.name)", "js")
    assert envelope["result"] == "Denied"
    assert "pay" in envelope["execution"]["denials"][0]["message"]


def test_the_library_is_read_only():
    code = """
import os
path = "/usr/lib/python3.13/os.py"
def fails(action):
    try: action()
    except OSError: return True
[fails(action) for action in (
    lambda: open(path, "a"), lambda: os.truncate(path, 0), lambda: os.remove(path), lambda: os.utime(path),
    lambda: os.rename(path, "a"), lambda: os.link(path, "a"), lambda: os.mkdir("/usr/a"), lambda: os.rename("/usr", "a"),
    lambda: os.write(os.open(path, os.O_RDONLY), b"x"), lambda: os.open(path, os.O_RDONLY | os.O_TRUNC))]"""
    assert result(code) == [True] * 10


def test_nothing_is_left_for_the_next_run(engine):
    # A native guest sees its Python and its runner at their own paths, which may be beneath /tmp.
    shown = [Path(path) for own in (sys.prefix, sys.base_prefix, LIBEXEC) for path in (own, os.path.realpath(own))]
    in_tmp = sorted({path.parts[2] for path in shown if engine == "process" and path.is_relative_to("/tmp")})
    python = "import builtins, os, json\nseen = [hasattr(builtins, 'mark'), json.dumps(1), os.listdir(), sorted(os.listdir('/tmp')), 'A' in os.environ]\n"
    python += "builtins.mark = json.dumps = open('a', 'w'), open('/tmp/left by a run', 'w')\nos.environ['A'] = ''\nseen"
    javascript = "const seen = [typeof mark, [].extra ?? 0]; mark = Array.prototype.extra = 1; seen"
    answers = batch(*[{"code": python}, {"code": javascript, "language": "js"}] * 3)
    assert [answer["result"] for answer in answers] == [[False, "1", ["main.py"], in_tmp, False], ["undefined", 0]] * 3


@pytest.mark.parametrize("language", ["python", "js"])
@pytest.mark.engines("wasm")
def test_a_seeded_run_is_the_same_to_the_bit_whatever_ran_before(language):
    probe, noises = {
        "python": (
            "import random, time, os, uuid; time.sleep(0.001); [id([]), random.random(), time.time(), os.stat('.').st_mtime, str(uuid.uuid4())]",
            [
                "a = [str(i) for i in range(10**6)]",
                "import gc, email.parser; gc.unfreeze(); gc.collect()",
                "while True: pass",
                "import os; os.abort()",
            ],
        ),
        "js": (
            "await new Promise((f) => setTimeout(f, 2)); [Math.random(), Date.now(), performance.now(), crypto.randomUUID()]",
            ["Array.from({ length: 1e6 }, () => ({})).length", "const f = () => f() + 1; f()", "for (;;);"],
        ),
    }[language]
    requests = [
        {"code": code, "language": language, "seed": 7, "cpu": "500ms"}
        for noise in noises
        for code in (probe, noise, probe)
    ]
    answers = [(a["result"], a["execution"]["fuel_consumed"]) for i, a in enumerate(batch(*requests)) if i % 3 != 1]
    assert answers[0][0]
    assert answers == [answers[0]] * len(answers)
    assert result(probe, language, seed=8) != answers[0][0]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import random, secrets, tempfile; [random.random(), secrets.token_hex(), tempfile.mktemp()]"),
        ("js", "[Math.random(), crypto.randomUUID(), require('crypto').randomInt(2 ** 47)]"),
    ],
)
def test_random_numbers_differ_within_one_worker(language, code):
    draws = [answer["result"] for answer in batch(*[{"code": code, "language": language}] * 5)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [5, 5, 5]


def frame(kind, payload):
    return struct.pack("<II", len(payload), kind) + payload


@pytest.mark.parametrize(
    "forged",
    [
        frame(2, b"1"),  # a result, which the runner's own then follows
        frame(2, b"{"),
        frame(2, b'{"$cloche": "bytes", "value": 1}'),
        frame(3, b'{"error_type": "internal"}'),
        frame(5, b"\xff\xff\xff\xff"),
        frame(6, b""),
        frame(46, bytes([1]) + bytes(43)),  # the init's report that the sandbox is gone
        struct.pack("<II", 2**32 - 1, 9),
        b"\1",
    ],
    ids=range(9),
)
def test_a_forged_frame_fails_only_its_own_run(forged):
    forger, after = batch({"code": f"import os; os.write(6, {forged!r}); 5"}, {"code": "6"})
    assert (forger["error"]["error_type"], forger["execution"]["teardown"]) == ("crashed", "verified")
    assert after["result"] == 6


def test_a_claimed_result_does_not_escape_a_limit():
    assert (
        error(f"import os; os.write(6, {frame(2, b'1')!r})\nwhile True: pass", cpu="100ms")["error_type"] == "cpu_limit"
    )


@pytest.mark.engines("wasm")
def test_every_helper_is_confined_and_holds_nothing_of_the_callers(tmp_path):
    with open(tmp_path / "held", "w") as held, started("batch", "-", pass_fds=[held.fileno()]) as process:
        for language in ("python", "ts"):
            assert ask(process, {"code": "1", "language": language})["success"]
        helpers = descendants(process.pid)
        assert sorted(status_of(pid)["Name"] for pid in helpers) == [
            "cloche-compiler",
            "cloche-worker",
            "cloche-worker",
            "esbuild",
        ]
        for pid in helpers:
            status = status_of(pid)
            assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
            # seccomp and Landlock bind only the thread that asks for them, and those that it starts afterwards.
            assert {status_of(thread.name)["Seccomp"] for thread in Path(f"/proc/{pid}/task").iterdir()} == {"2"}
            assert b"PATH" not in Path(f"/proc/{pid}/environ").read_bytes()
            opened = [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()]
            assert not [
                path for path in opened if path.startswith("/") and not path.endswith(("/null", "/pagemap", ".cwasm"))
            ]
