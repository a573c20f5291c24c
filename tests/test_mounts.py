import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import error, only, output, result, run
from test_scratch import STEPS

pytestmark = pytest.mark.engines

TRY = """import errno, os
def attempt(step):
    try: return eval(step)
    except OSError as error: return errno.errorcode[error.errno]
import cloche; [attempt(step) for step in cloche.input]"""


@pytest.fixture(autouse=True)
def data():
    os.makedirs("data/sub")
    Path("data/in.txt").write_text("one")
    Path("private").write_text("hidden")
    os.symlink("../private", "data/up")
    os.symlink(os.path.abspath("private"), "data/absolute")
    os.symlink("..", "data/parent")
    os.symlink("../in.txt", "data/sub/inner")
    os.mkfifo("data/pipe")


def test_a_writable_mount_behaves_as_linux_does():
    steps = (
        STEPS.replace("os.symlink", "max").replace("os.link", "shutil.copyfile").replace("range(3000)", "range(500)")
    )
    for folder in ("native", "mounted"):
        os.mkdir(folder)
    native = subprocess.run(
        [sys.executable, "-c", steps], cwd="native", capture_output=True, text=True, check=True, timeout=60
    )
    assert output(steps, allowed_files=["mounted::.:rw"]).splitlines() == native.stdout.splitlines()
    assert sorted(os.listdir("mounted")) == sorted(os.listdir("native"))


def test_where_a_mount_is_seen(tmp_path):
    mounts = [
        "data",
        {"path": "data/sub", "guest": "/a/b", "mode": "read-only"},
        str(tmp_path / "data"),
        "data::x/y:ro",
    ]
    steps = [
        "open('data/sub/inner').read()",
        "os.listdir('/a/b')",
        f"open('{tmp_path}/data/in.txt').read()",
        "os.listdir('x/y/../y/sub')",
        "sorted(os.listdir())",
    ]
    assert result(TRY, input=steps, allowed_files=mounts) == [
        "one",
        ["inner"],
        "one",
        ["inner"],
        ["data", "main.py", "x"],
    ]


def test_a_mount_is_read_only_unless_said():
    steps = [
        "open('data/new', 'w')",
        "open('data/in.txt', 'a')",
        "os.open('data/in.txt', os.O_RDONLY | os.O_TRUNC)",
        "os.remove('data/in.txt')",
    ]
    steps += [
        "os.mkdir('data/d')",
        "os.rename('data/in.txt', 'data/b')",
        "os.utime('data/in.txt')",
        "os.rmdir('data/sub')",
    ]
    assert result(TRY, input=steps, allowed_files=["data"]) == ["EROFS"] * len(steps)
    assert Path("data/in.txt").read_text() == "one"


@pytest.mark.engines("wasm")
def test_nothing_leads_out_of_a_mount():
    os.mkdir("second")
    steps = [
        f"open('data/{path}', '{mode}')"
        for path in ("up", "absolute", "parent/private", "sub/../../private", "pipe")
        for mode in "rw"
    ]
    steps += [
        "os.stat('data/up')",
        "os.listdir('data/parent')",
        "os.remove('data/parent/private')",
        "os.mkdir('data/parent/d')",
        "os.readlink('data/absolute')",
    ]
    steps += [
        "os.rename('data/in.txt', 'data/parent/moved')",
        "os.rename('data/parent/private', 'data/got')",
        "os.rename('data/sub/../..', 'data/got')",
    ]
    steps += [
        "os.rename('data/in.txt', 'second/a')",
        "os.rename('data/in.txt', 'a')",
        "os.symlink('/etc', 'data/l')",
        "os.link('data/in.txt', 'data/l')",
    ]
    steps += [
        "os.open('../../private', os.O_RDONLY, dir_fd=os.open('data/sub', os.O_RDONLY))",
        "[os.symlink('data/parent', 'l'), open('l/private')]",
    ]
    steps += ["os.rename('data/sub/inner', 'data/inner')"]
    before = sorted(os.listdir()), sorted(os.listdir("data"))
    answers = result(TRY, input=steps, allowed_files=["data:rw", "second:rw"])
    assert [
        step
        for step, answer in zip(steps, answers, strict=True)
        if answer not in ("EACCES", "EXDEV", "EPERM", "EINVAL")
    ] == []
    assert (sorted(os.listdir()), sorted(os.listdir("data"))) == before
    assert Path("private").read_text() == "hidden"


@pytest.mark.engines("wasm")
def test_proc_is_not_shown():
    assert (
        result(TRY, input=["open('p/self/environ')", "open('p/self/root/etc/hostname')"], allowed_files=["/proc::p"])[0]
        == "EACCES"
    )


def test_a_large_file_from_javascript_and_no_retry_after_writing():
    code = "const fs = require('fs'); fs.writeFileSync('data/big', 'ab'.repeat(2e6)); fs.appendFileSync('data/big', '!'); throw fs.readFileSync('data/big').length"
    envelope = run(code, "js", allowed_files=["data:rw"], max_retries=2)
    assert (envelope["error"]["message"], envelope["execution"]["retries"]) == ("4000001", 0)
    assert Path("data/big").read_text() == "ab" * 2_000_000 + "!"


@pytest.mark.parametrize(
    "code",
    [
        "open('data/a', 'wb').write(bytes(3_000_000))",
        only("wasm", "open('data/a', 'w').truncate(2**40)"),
        "for i in range(9999): open(f'data/{i}', 'w')",
    ],
)
def test_what_is_added_to_a_mount_is_bounded(code):
    assert "--disk" in error(code, allowed_files=["data:rw"], disk="1MB")["hint"]


@pytest.mark.parametrize(
    ("mount", "said"),
    [
        ("none", "No such file"),
        ("private", "Not a directory"),
        ("data:rx", "ro, rw or review"),
        ("data::/usr/a", "nothing can be mounted"),
        ("data::/", "nothing can be mounted"),
    ],
)
def test_a_wrong_mount(mount, said):
    failure = error("1", allowed_files=[mount])
    assert failure["error_type"] == "invalid_request"
    assert said in failure["message"]


@pytest.mark.parametrize("mount", [".", "data", "data/sub", "data/state"])
def test_no_mount_shows_cloches_own_state(monkeypatch, mount):
    os.symlink("sub", "data/state")
    monkeypatch.setenv("CLOCHE_HOME", "data/state")
    assert "own state" in error("1", allowed_files=[mount])["message"]


@pytest.mark.parametrize(
    ("policy", "mount", "held"),
    [
        ("", ".", "the policy"),
        ('tools.t = { command = ["cat", "data/in.txt"], effect = "read" }', "data", "a tool's program"),
        ('tools.t = { command = ["data/cat"], effect = "read" }', "data", "a tool's program"),
        ('tools.t = { builtin = "sql", database = "data/up" }', "data", "a tool's database"),
    ],
)
def test_no_writable_mount_holds_what_the_host_trusts(policy, mount, held):
    os.symlink("/bin/cat", "data/cat")
    assert held in error("1", policy=policy, allowed_files=[f"{mount}:rw"])["message"]
    assert result("1", policy=policy, allowed_files=[mount, "data/sub:rw"]) == 1


def test_a_folder_that_is_a_tools_program_is_not_writable():
    Path("data/sub/__main__.py").write_text("")
    policy = f'tools.t = {{ command = ["{sys.executable}", "data/sub"], effect = "read" }}'
    assert "a tool's program" in error("1", policy=policy, allowed_files=["data/sub:rw"])["message"]


def test_a_read_only_mount_cannot_be_written_through_a_wider_one():
    assert error("1", allowed_files=["data:rw", "data/sub"])["error_type"] == "invalid_request"
    code = "from cloche import task\n@task(allowed_files=['data:rw'])\ndef main(): 1"
    assert error(code, allowed_files=["data/sub"], trust_file=True)["error_type"] == "denied"


def test_rewriting_a_file_does_not_use_up_disk():
    code = "import os, pathlib\nfor _ in range(9):\n  for name in 'ab': pathlib.Path('data', name).write_bytes(b'x' * 10**6)\n  os.replace('data/b', 'data/c')\n1"
    assert result(code, allowed_files=["data:rw"], disk="4MB") == 1
