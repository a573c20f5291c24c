"""`disk` bounds the net growth of writable mounts, and no limit silently leaves a file there cut."""

import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cloche as sdk
from support import batch

pytestmark = pytest.mark.engines

ROWS = b"0123456789" * 300_000
SMALL = {"allowed_files": ["data:rw"], "disk": "1MB"}
WRITTEN = "had written to the mount /sandbox/data"


@pytest.fixture(autouse=True)
def rows():
    os.mkdir("data")
    Path("data/rows").write_bytes(ROWS)
    return Path("data/rows")


@pytest.fixture
def box(engine):
    with sdk.Sandbox(engine=engine, **SMALL) as box:
        box.run("import os, pathlib; path = pathlib.Path('data/rows'); rows = path.read_bytes()").check()
        yield box


def test_what_is_freed_can_be_used_again(rows):
    codes = [
        "for _ in range(5): path.write_bytes(rows)",
        "path.unlink(); path.write_bytes(rows)",
        "with open(path, 'r+b') as f: f.truncate(0); f.write(rows)",
        "log = open('data/log', 'w')\nfor _ in range(10): pathlib.Path('data/t').write_bytes(rows[:300_000]); os.remove('data/t')",
        "for _ in range(10):\n  with open('data/t', 'wb') as f: os.remove('data/t'); f.write(rows[:600_000])",
        "for _ in range(300): os.mkdir('data/d'); open('data/d/a', 'w').close(); os.remove('data/d/a'); os.rmdir('data/d')",
    ]
    start = "import os, pathlib; path = pathlib.Path('data/rows'); rows = path.read_bytes()\n"
    assert [answer["error"] for answer in batch(*[{"code": start + code, **SMALL} for code in codes])] == [None] * 6
    assert (rows.read_bytes() == ROWS) is True


def test_one_call_may_empty_a_file_and_the_next_fill_it(box, rows):
    box.run("file = open(path, 'wb')").check()
    box.run("file.write(rows); file.close()").check()
    assert (rows.read_bytes() == ROWS) is True
    assert not box.run("path.write_bytes(rows * 3)").success


def test_another_programs_writes_do_not_cut_a_rewrite(engine, rows):
    def fill():
        """Grow the mount's file system."""
        Path("elsewhere").write_bytes(os.urandom(20_000_000))

    code = """import pathlib, time; path = pathlib.Path('data/rows'); rows = path.read_bytes()
with open(path, 'wb') as f: f.write(rows[:2_000_000]); f.flush(); call_tool('fill'); time.sleep(0.1); f.write(rows[2_000_000:])
path.write_bytes(rows)"""
    sdk.run(code, engine=engine, tools=[fill], **SMALL).check()
    assert (rows.read_bytes() == ROWS) is True


@pytest.mark.engines("process")
def test_what_another_program_frees_gives_no_room():
    """In memory, where freed space shows at once."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top:
        Path(top, "data").mkdir()
        other = Path(top, "elsewhere")
        other.write_bytes(bytes(30_000_000))

        def free():
            """Shrink the mount's file system."""
            other.unlink()

        with sdk.Sandbox(engine="process", tools=[free], allowed_files=[f"{top}/data::data:rw"], disk="1MB") as box:
            box.exec("cd data; head -c 600000 /dev/zero > a").check()
            failure = box.run("call_tool('free'); open('data/new', 'wb', 0).write(bytes(9_000_000))").error
            assert "with disk" in failure.hint
            box.exec("rm data/new").check()


@pytest.mark.engines("process")
def test_starting_a_command_is_not_taken_for_hiding_files():
    def fill():
        """Grow the mount's file system, so that every sample measures the mount."""
        while not done.wait(0.002) and file.tell() < 300_000_000:
            file.write(bytes(200_000))

    done = threading.Event()
    with open("elsewhere", "wb", 0) as file, ThreadPoolExecutor() as pool:
        pool.submit(fill)
        try:
            with sdk.Sandbox(engine="process", allowed_files=["data:rw"], disk="100KB") as box:
                errors = [box.exec("for n in 1 2 3 4; do /bin/true & done; wait").error for _ in range(60)]
        finally:
            done.set()
    assert not any(errors), list(filter(None, errors))


def test_removed_files_that_stay_open_keep_their_space(box):
    box.run("files = [open(f'data/{n}', 'wb', 0) for n in range(100)]").check()
    failure = box.run("for n, file in enumerate(files): file.write(rows[:900_000]); os.remove(f'data/{n}')").error
    assert "with disk" in failure.hint


@pytest.mark.engines("wasm")
def test_so_do_those_that_a_copy_has_open(box):
    box.run("files = [open(f'data/{n}', 'wb') for n in range(9)]").check()
    with box.fork():
        code = "for n, file in enumerate(files): file.write(rows[:900_000]); file.close(); os.remove(f'data/{n}')"
        assert "with disk" in box.run(code).error.hint


@pytest.mark.engines("process")
def test_so_do_those_that_are_held_without_a_descriptor():
    start = """import ctypes, os, socket, time
libc = ctypes.CDLL(None); a, b = socket.socketpair()
for n in range(60):
    fd = os.open('data/t', os.O_RDWR | os.O_CREAT); os.remove('data/t'); os.write(fd, bytes(900_000))
    %s
    os.close(fd); time.sleep(0.002)"""
    ways = ["socket.send_fds(a, [b'x'], [fd])", "libc.mmap(None, 4096, 1, 1, fd, 0)"]
    for answer in batch(*[{"code": start % way, **SMALL} for way in ways]):
        assert "--disk" in answer["error"]["hint"]


@pytest.mark.engines("process")
def test_so_does_one_that_stands_in_for_standard_input():
    code = """import os, time
os.dup2(fd := os.open('data/t', os.O_RDWR | os.O_CREAT), 0); os.close(fd); os.remove('data/t')
os.write(0, bytes(6_000_000)); time.sleep(5)"""
    (answer,) = batch({"code": code, **SMALL})
    assert "--disk" in answer["error"]["hint"]


@pytest.mark.engines("process")
def test_no_landlock_rule_can_hold_one_out_of_sight():
    code = """import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True); CREATE_RULESET, ADD_RULE = 444, 445
[libc.syscall(call, 0, 0, 0, 0) and errno.errorcode[ctypes.get_errno()] for call in (CREATE_RULESET, ADD_RULE)]"""
    (answer,) = batch({"code": code, **SMALL})
    assert answer["result"] == ["ENOSYS", "ENOSYS"]


@pytest.mark.parametrize(
    "start",
    [
        "os.remove('data/sparse')",
        "os.truncate('data/sparse', 0)",
        "open('data/sparse', 'wb').close()",
        "file = open('data/sparse', 'r+b')",
        "os.remove('data/linked')",
    ],
)
def test_holes_and_second_names_give_no_room(engine, start):
    Path("elsewhere").write_bytes(ROWS * 3)
    os.link("elsewhere", "data/linked")
    with open("data/sparse", "wb") as file:
        file.truncate(20_000_000)
    code = f"import os; file = open('data/new', 'wb')\n{start}\nfile.write(b'x' * 6_000_000); file.close()"
    assert "with disk" in sdk.run(code, engine=engine, **SMALL).error.hint


def test_a_file_that_is_sized_and_then_filled_counts_once(engine):
    code = "with open('data/new', 'wb') as file: file.truncate(700_000); file.write(b'x' * 700_000)"
    sdk.run(code, engine=engine, **SMALL).check()
    assert Path("data/new").read_bytes().count(b"x") == 700_000


@pytest.mark.parametrize("folder", ["data", "/tmp"])
def test_write_file_keeps_to_disk_and_leaves_the_old_file_whole(box, folder):
    old = ROWS if folder == "data" else ROWS[:600_000]
    box.write_file(f"{folder}/rows", old[::-1])
    for name in "rows", "new":
        with pytest.raises(OSError, match="No space"):
            box.write_file(f"{folder}/{name}", old + bytes(1_500_000 if folder == "data" else 500_000))
    assert (box.read_file(f"{folder}/rows") == old[::-1]) is True
    assert [entry.name for entry in box.list_files(folder) if entry.type == "file"] == ["rows"]
    box.write_file(f"{folder}/rows", "short")
    assert box.read_file(f"{folder}/rows") == b"short"


def test_a_limit_says_that_a_mount_was_written():
    write = "file = open('data/a', 'w'); file.write('half'); file.flush()\n"
    requests = [
        {"code": "open('data/rows').read()\nwhile True: pass", "cpu": "200ms"},
        {"code": write + "1 / 0"},
        {"code": write + "while True: pass", "cpu": "200ms"},
        {"code": write + "import time; time.sleep(60)", "timeout": "1s"},
        {"code": write + "keep = []\nwhile True: keep.append(b'x' * 10**6)", "ram": "20MB"},
        {"code": "file = open('data/a', 'wb')\nfor _ in range(50): file.write(bytes(10**6))"},
        # Another file, since replacing what that run has left need not be any growth.
        {"code": "require('fs').writeFileSync('data/b', new Uint8Array(2e7))", "language": "js"},
    ]
    messages = [answer["error"]["message"] for answer in batch(*[request | SMALL for request in requests])]
    assert ["mount" in message for message in messages[:2]] == [False, False]
    assert [message for message in messages[2:] if WRITTEN not in message] == []
