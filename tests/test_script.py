"""A script's own file, and its standard input, are as they are for `python3 main.py < FILE`."""

import os
from pathlib import Path

import pytest

from support import batch, tagged_bytes

pytestmark = pytest.mark.engines


def test_a_script_can_read_itself():
    python = (
        "import inspect, sys\nclass A: pass\n[open(__file__).read(), open(sys.argv[0]).read(), inspect.getsource(A)]"
    )
    javascript = "require('fs').readFileSync(__filename, 'utf8')"
    typescript = f"const own: string = {javascript}; own"
    answers = batch({"code": python}, {"code": javascript, "language": "js"}, {"code": typescript, "language": "ts"})
    assert [answer["result"] for answer in answers] == [[python, python, "class A: pass\n"], javascript, typescript]
    assert [answer["files"] for answer in answers] == [{}] * 3


def test_the_script_gives_way_to_files_mounts_and_a_small_disk():
    os.mkdir("data")
    Path("data/a").write_text("mounted")
    listing = "import os; sorted(os.listdir())"
    answers = batch(
        {"code": "open('main.py').read()", "files": {"main.py": "given"}},
        {"code": "open('main.py/a').read()", "files": {"main.py/a": "given"}},
        {"code": "open('main.py/a').read()", "allowed_files": ["data::main.py:rw"]},
        {"code": listing, "allowed_files": ["data::/sandbox:rw"]},
        {"code": listing, "allowed_files": ["data:rw"], "files": {"b": ""}},
        {"code": "#" * 2_000_000 + "\n1", "disk": "1MB"},
    )
    assert [answer["result"] for answer in answers] == ["given", "given", "mounted", ["a"], ["b", "data", "main.py"], 1]
    assert os.listdir("data") == ["a"]


def test_standard_input_is_a_file():
    code = """
import os, stat
status = os.fstat(0)
first = os.read(0, status.st_size)
os.lseek(0, -2, os.SEEK_END)
[stat.S_ISREG(status.st_mode), first, os.read(0, 9), os.pread(0, 1, 2), open("/dev/stdin").read()]"""
    (answer,) = batch({"code": code, "stdin": "3 4\n"})
    assert answer["result"] == [True, tagged_bytes(b"3 4\n"), tagged_bytes(b"4\n"), tagged_bytes(b"4"), "3 4\n"]
