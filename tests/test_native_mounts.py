"""What a mount must not give a native guest: a pipe of the host's, or its own path there."""

import errno
import json
import os
import subprocess
from pathlib import Path

import pytest

from support import PATIENCE, Caller, error, output, result, started
from test_process import attempts, folder
from test_weaker import refuse

pytestmark = [pytest.mark.engines("process"), pytest.mark.usefixtures("each_user")]

USE_PIPES = """import os, time
def use(path):
    try: pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    except FileNotFoundError: return "missing"
    try: taken = os.read(pipe, 99).decode()
    except BlockingIOError: taken = ""
    os.write(pipe, b"guest")
    return taken
def main():
    print(os.path.exists("data/deep/late"), flush=True)
    while not (os.path.exists("data/deep/go") and os.path.exists("data/deep/late")): time.sleep(0.005)
    print([use(path) for path in ("data/early", "data/deep/late")])
"""
READ_PROC = """import glob, mmap, os
held = [open(path, "rb") for path in glob.glob("/sandbox/*/file") + glob.glob("/elsewhere/file")]
maps = [mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) for file in held]
os.chdir(os.path.dirname(held[0].name))
seen = [os.getcwd()]
for path in glob.glob("/proc/[0-9]*/*") + glob.glob("/proc/[0-9]*/task/*/*") + glob.glob("/proc/*/[fm]*/[0-9]*"):
    try: seen.append(os.readlink(path) if os.path.islink(path) else os.read(os.open(path, os.O_NONBLOCK), 1 << 20).decode("latin-1"))
    except OSError as error: seen.append(str(error))
"\\n".join(seen)"""


def open_pipe(path):
    os.mkfifo(path)
    os.chmod(path, 0o666)
    pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, b"host")
    return pipe


def use_pipes(code):
    """What the guest took from a pipe that was there, and from one that was made later. It must leave both as they were."""
    pipes = [open_pipe("data/early")]
    with started("run", "--mount", "data", "-c", USE_PIPES + code) as process:
        assert process.stdout.readline() == b"False\n", process.stderr.read()
        pipes.append(open_pipe("data/deep/late"))
        Path("data/deep/go").touch()
        said, complaints = process.communicate(timeout=PATIENCE)
    assert (process.returncode, complaints) == (0, b"")
    assert [os.read(pipe, 99) for pipe in pipes] == [b"host"] * 2
    for pipe in pipes:
        os.close(pipe)
    return json.loads(said.replace(b"'", b'"'))


@pytest.mark.parametrize("code", ["main()", "from cloche import task\nmain = task(allowed_files=['data'])(main)"])
def test_a_pipe_in_a_read_only_mount_leads_nowhere(code):
    folder("data")
    folder("data/deep")
    assert use_pipes(code) == ["", ""]


def test_a_folder_that_holds_another_mount_is_shown_without_its_pipes():
    data = folder("data")
    (folder("data/plain") / "a").write_text("a")
    (data / "b").write_text("b")
    (data / "link").symlink_to("deep/c")
    folder("data/deep")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", "data/deep"], check=False).returncode:
        pytest.skip("mounting needs root")
    try:
        (data / "deep/c").write_text("c")
        assert use_pipes("main()") == ["missing", ""]
        steps = [f"open('data/{name}').read()" for name in ("plain/a", "b", "link")]
        steps += [f"open('data/{name}', 'w')" for name in ("b", "new", "deep/c")]
        *seen, table = attempts(*steps, "open('/proc/self/mountinfo').read()", allowed_files=["data"])
        assert (seen, table) == (["a", "b", "c", "EROFS", "EROFS", "EROFS"], "")
    finally:
        subprocess.run(["umount", "--lazy", "data/deep"], check=True)


def test_a_read_only_mount_shows_what_the_host_has_just_changed():
    (folder("data") / "old").write_text("1")
    Path("data/gone").touch()
    change = "cd data && printf 2 > new && printf 3 > next && mv next old && rm gone"
    policy = f'allowed_files = ["data"]\ntools.change = {{ command = ["sh", "-c", "{change}"], effect = "write" }}'
    code = """import os
def look(): return [os.path.exists(f"data/{name}") and open(f"data/{name}").read() for name in ("old", "new", "gone")]
[look(), call_tool("change"), look(), os.stat("data").st_dev == os.stat("data/old").st_dev]"""
    assert result(code, policy=policy) == [["1", False, ""], None, ["3", "2", False], True]


def test_a_read_only_mount_shows_at_once_what_the_code_writes_through_another():
    folder("data")
    folder("data/deep")
    pipe = open_pipe("data/pipe")
    write = "open('out/new', 'w').write('{}') and os.replace('out/new', 'out/a')"
    read = "open('data/deep/a').read()"
    steps = [read, write.format(1), read, write.format(2), read, "open('data/deep/a', 'w')"]
    steps += ["os.read(os.open('data/pipe', os.O_RDWR | os.O_NONBLOCK), 9).decode()"]
    seen = attempts(*steps, allowed_files=["data", "data/deep::out:rw"])
    assert (seen, os.read(pipe, 9)) == (["ENOENT", None, "1", None, "2", "EROFS", "EAGAIN"], b"host")
    os.close(pipe)


def test_without_an_overlay_a_read_only_mount_is_refused_unless_weaker_is_allowed(monkeypatch):
    (folder("data") / "a").write_text("a")
    monkeypatch.setattr(
        Caller, "options", {**Caller.options, "preexec_fn": lambda: refuse([("fspick", errno.ENODEV, 0)])}
    )
    code = "[open('data/a').read(), open('/proc/self/mountinfo').read()]"
    failure = error(code, allowed_files=["data"])
    assert (failure["error_type"], "--allow-weaker" in failure["hint"]) == ("unavailable", True)
    assert result(code, allowed_files=["data"], allow_weaker=True) == ["a", ""]


@pytest.mark.parametrize("mount", ["::data", "::data:rw", "::/elsewhere", "::/elsewhere:rw"])
def test_a_native_guest_is_not_told_where_its_mounts_are(mount):
    (folder("unguessable") / "file").write_text("a")
    seen = result(READ_PROC, allowed_files=["unguessable" + mount])
    assert ("/elsewhere/file" if "elsewhere" in mount else "/sandbox/data/file") in seen
    assert "unguessable" not in seen


@pytest.mark.parametrize(("mode", "df"), [("", "df"), (":rw", "df data")])
def test_programs_that_read_proc_work_beside_a_mount(mode, df):
    folder("data")
    script = (
        f"set -e; {df} | grep -c data; grep -c ^Pid /proc/self/status; cat <(echo 1); cd data; readlink /proc/self/cwd"
    )
    assert output(script, "shell", allowed_files=["data" + mode]).split() == ["1", "1", "1", "/sandbox/data"]
