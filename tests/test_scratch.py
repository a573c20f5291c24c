"""The guest's file system."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import output, run, tagged_bytes

pytestmark = pytest.mark.engines

# Prints what each step gives, or the name of its errno.
STEPS = r"""
import errno, os, shutil
def read(path):
    with open(path, "rb") as f: return f.read()
def write(path, data, mode="wb", at=None):
    with open(path, mode) as f:
        if at is not None: f.seek(at)
        return f.write(data)
for step in '''
os.makedirs("a/b/c"); os.mkdir("a"); os.mkdir("x/y"); write("a/f", b"hello"); write("a/f", b"!", "ab"); read("a/f")
write("a/f", b"x", "xb"); write("a/f", b"Z", "r+b", 8); read("a/./b/../f"); os.truncate("a/f", 2); read("a//f")
read("a"); write("a", b""); read("a/f/"); read("a/f/g"); os.listdir("a/f"); os.rmdir("a"); os.rmdir("a/f"); os.remove("none")
os.rename("a", "a/b/d"); os.rename("a/f", "a/b"); os.rename("a/b", "a/f"); os.rename("a/f", "a/f"); os.rename("a/b", "e")
sorted(os.listdir("e/c/../..")); os.mkdir("m"); os.rename("m", "e"); os.rename("e", "m"); os.listdir("m")
write("g", b"other"); os.replace("g", "a/f"); read("a/f"); os.link("a/f", "h"); os.stat("h").st_nlink; os.remove("a/f"); read("h")
os.symlink("h", "l"); read("l"); os.readlink("l"); os.path.islink("l"); os.symlink("../m", "a/d"); os.listdir("a/d/")
os.symlink("loop", "loop"); read("loop"); os.symlink("new", "dangling"); write("dangling", b"n"); read("new")
os.utime("h", (1, 2)); os.stat("h").st_mtime; write("n" * 256, b""); write("é €", b""); shutil.copy2("h", "i"); read("i")
shutil.copytree("m", "n"); shutil.rmtree("a"); sorted(os.listdir())
[write(f"m/{i}", b"") for i in range(3000)][0]; len(os.listdir("m")); [os.remove(e) for e in os.scandir("m") if e.is_file()][0]
os.listdir("m"); read(os.devnull); write(os.devnull, b"abc")
'''.strip().replace("\n", "; ").split("; "):
    try: print(step, eval(step))
    except OSError as error: print(step, errno.errorcode[error.errno])
"""


def test_it_behaves_as_linux_does():
    Path("main.py").write_text(STEPS)
    native = subprocess.run([sys.executable, "main.py"], capture_output=True, text=True, check=True, timeout=60)
    assert output(STEPS).splitlines() == native.stdout.splitlines()


def test_files_in_output_come_back_even_if_left_open_or_after_an_error():
    code = "import os; os.makedirs('output/d'); f = open('output/d/a', 'w'); f.write('é'); open('output/b', 'wb').write(open('in', 'rb').read()); 1 / 0"
    assert run(code, files={"in": tagged_bytes(b"\xff")})["files"] == {"d/a": "é", "b": tagged_bytes(b"\xff")}


def test_links_in_output_are_not_followed():
    assert (
        run(
            "import os; os.mkdir('output'); os.symlink('/usr/lib/python3.13/os.py', 'output/a'); os.symlink('/usr', 'output/b')"
        )["files"]
        == {}
    )
    assert run("import os; os.symlink('/usr/lib/python3.13/json', 'output')")["files"] == {}


def test_a_tree_deeper_than_any_path_is_destroyed():
    code = (
        "import os; os.mkdir('a')\nfor _ in range(100_000): os.mkdir('b'); os.rename('a', 'b/a'); os.rename('b', 'a')"
    )
    assert run(code + "\nos.rename('a', 'output')", timeout="60s")["error"]["error_type"] == "result_limit"
