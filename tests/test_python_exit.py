"""A Python program ends as it does under `python3 main.py`, and has that program's stack and globals."""

import base64
import gzip
import io
import zipfile

import pytest

from support import batch

pytestmark = pytest.mark.engines

NOISY = """
import atexit, sys, typing, weakref
class Noisy:
    def __init__(self, name): self.name = name
    def __del__(self): print(self.name, end=" ")
"""
LIBRARY = {"library.py": NOISY + "own = Noisy('library')"}

# Each is what CPython prints.
ENDINGS = [
    ("z = None; b = Noisy('b'); z = Noisy('z'); pair = [Noisy(1), Noisy(2)]", "z b 2 1 "),
    ("a = Noisy('cycle'); a.me = a; del a; print('end', end=' ')", "end cycle "),
    ("a: typing.Optional[Noisy] = Noisy('kept by a cache')", "kept by a cache "),
    ("def steps():\n  try: yield\n  finally: print('finally')\nstarted = steps(); next(started)", "finally\n"),
    ("a = Noisy('a'); atexit.register(print, 'handler'); f = weakref.finalize(a, print, 'weak')", "weak\nhandler\na "),
    ("a = Noisy('global'); atexit.register(print, 0)\ndef f(local): 1 / 0\nf(Noisy('local'))", "0\nlocal global "),
    ("a = Noisy('global'); atexit.register(print, 0)\ndef f(local): exit(3)\nf(Noisy('local'))", "local 0\nglobal "),
    ("import io; a = Noisy('shown'); sys.stdout = io.StringIO()", "shown "),
    ("import library; a = Noisy('main')", "main library "),
    ("class Bad:\n  def __del__(self): 1 / 0\nbad = Bad(); a = Noisy('still')", "still "),
    ("sys.excepthook = lambda kind, error, trace: print(kind.__name__, trace.tb_lineno)\n[][0]", "IndexError 7\n"),
]


def test_objects_are_finalized_in_order():
    answers = batch(*({"code": NOISY + code, "files": LIBRARY} for code, _ in ENDINGS))
    assert [answer["stdout"] for answer in answers] == [printed for _, printed in ENDINGS]
    assert [answer["stderr"].splitlines()[-1] for answer in answers if answer["stderr"]] == [
        "ZeroDivisionError: division by zero"
    ]


def test_what_is_left_open_is_finished():
    code = """
import csv, gzip, os, zipfile
def unused(): pass
os.mkdir("output")
archive = zipfile.ZipFile("output/a.zip", "w"); archive.writestr("a", "zipped")
under = open("output/b.zip", "wb"); over = zipfile.ZipFile(under, "w"); over.writestr("a", "zipped")
packed = gzip.open("output/a.gz", "wt"); packed.write("packed")
rows = csv.writer(open("output/a.csv", "w")); rows.writerow([1, 2])
"""
    for answer in batch(*({"code": code + ending} for ending in ("", "1 / 0", "exit(2)"))):
        files = answer["files"]
        for name in ("a.zip", "b.zip"):
            assert zipfile.ZipFile(io.BytesIO(base64.b64decode(files[name]["value"]))).read("a") == b"zipped"
        assert gzip.decompress(base64.b64decode(files["a.gz"]["value"])) == b"packed"
        assert (files["a.csv"], answer["stderr"]) == ("1,2\r\n", "")


def test_a_task_leaves_the_top_levels_objects_alone():
    code = f"{NOISY}from cloche import task\na = Noisy('once')\n@task()\ndef work(): pass\nwork(); work(); None"
    assert batch({"code": code})[0]["stdout"] == "once "


@pytest.mark.engines("process")
def test_threads_end_first_and_a_daemon_keeps_what_it_uses():
    thread = "import threading, time\na = Noisy('a')\nthreading.Thread(target={}, daemon={}).start()"
    late = "lambda: (threading.main_thread().join(), print('thread'))"
    cases = [(late, False), ("threading.Event().wait", True), ("lambda: time.sleep(99)", True)]
    answers = batch(*({"code": NOISY + thread.format(*case)} for case in cases))
    assert [answer["stdout"] for answer in answers] == ["thread\na ", "a ", ""]


def test_the_runners_frames_do_not_count_as_the_scripts():
    code = """
import sys
def depth(n):
    try: return depth(n + 1)
    except RecursionError: return n
deepest = depth(2)
sys.setrecursionlimit(50)
[deepest, depth(2), sys.getrecursionlimit(), __annotations__, __cached__]"""
    assert batch({"code": code})[0]["result"] == [1000, 50, 50, {}, None]


def test_a_refused_request_prints_nothing():
    code = "import gc, urllib.request\ntry: urllib.request.urlopen('http://127.0.0.1:9')\nexcept OSError: pass\ngc.collect()"
    (answer,) = batch({"code": code})
    assert (answer["stderr"], len(answer["execution"]["denials"])) == ("", 1)
