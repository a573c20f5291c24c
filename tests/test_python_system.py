"""What Python asks of the system: Linux's answer on every engine, or on wasm a gap, however the code hides it."""

import os

import pytest

from support import batch

ANSWERS = [
    (
        "[sys.platform, os.name, os.uname().sysname, platform.system(), platform.architecture()[0]]",
        ["linux", "posix", "Linux", "Linux", "64bit"],
    ),
    (
        "open('a', 'w').close(); os.chmod('a', 0o750); [oct(os.stat(p).st_mode) for p in ('a', __file__)]",
        ["0o100750", "0o100644"],
    ),
    (
        "os.umask(0o077); open('a', 'w').close(); os.mkdir('d'); [stat.filemode(os.stat(p).st_mode) for p in 'ad']",
        ["-rw-------", "drwx------"],
    ),
    ("[oct(os.stat(path).st_mode) for path in (tempfile.mkstemp()[1], tempfile.mkdtemp())]", ["0o100600", "0o40700"]),
    (
        "[os.access(*case) for case in (('.', os.W_OK), (__file__, os.X_OK), (os.__file__, os.W_OK))]",
        [True, False, False],
    ),
    (
        "open('a', 'w').close(); os.chmod('a', 0o444)\ntry: open('a', 'w')\nexcept OSError as e: r = type(e).__name__\nr",
        "PermissionError",
    ),
    ("os.makedirs('a/b'); os.symlink('a/b', 'c'); os.chdir('c'); os.chdir('..'); os.getcwd()", "/sandbox/a"),
    (
        "[os.path.exists(''), os.stat('.').st_blksize, os.times().user < 60, time.thread_time() < 60]",
        [False, 4096, True, True],
    ),
    ("[os.getuid(), socket.gethostname(), socket.inet_ntoa(b'abcd')]", [1000, "cloche", "97.98.99.100"]),
    ("try: os.get_terminal_size()\nexcept OSError as e: r = errno.errorcode[e.errno]\nr", "ENOTTY"),
]

GAPS = [
    ("threading.Thread().start()", "no threads"),
    ("subprocess.run('true')", "no other programs"),
    ("asyncio.run(asyncio.create_subprocess_exec('true'))", "no other programs"),
    ("socket.socketpair()", "no sockets"),
    ("asyncio.run(asyncio.start_server(print, '127.0.0.1'))", "no socket"),
    ("signal.alarm(1)", "no signal.alarm"),
    ("getattr(os, 'fo' + 'rk')", "no os.fork"),
    ("from select import epoll", "no select.epoll"),
    ("shutil.disk_usage('.')", "no shutil.disk_usage"),
    ("os.dup(1)", "system call"),
    ("hashlib.pbkdf2_hmac", "no hashlib.pbkdf2_hmac"),
    ("hashlib.new('ripemd160')", "no hash named ripemd160"),
    ("shutil.make_archive('a', 'xztar', '/tmp')", "no module _lzma"),
    ("os.chmod('data', 0o711)", "mode of a mounted file"),
]

# The code's own slips, what no Linux has, what is denied on every engine, and probes.
NO_GAPS = [
    "os.getcwdd()",
    "os.startfile",
    "from os import nothing",
    "hashlib.new('nothing')",
    "raise OSError(errno.ENOSYS, 'mine')",
    "import sqlite3",
    "socket.socket().connect(('host.invalid', 80))",
    "assert hasattr(os, 'fork')",
    "import getpass, multiprocessing, pty",
]

IMPORTS = "import asyncio, errno, hashlib, os, platform, shutil, signal, socket, stat, subprocess, sys, tempfile, threading, time\n"


def caught(statement):
    return {"code": f"{IMPORTS}try: {statement}\nexcept Exception: print('caught')", "engine": "wasm"}


@pytest.mark.engines
def test_the_system_answers_as_linux_does():
    answers = batch(*({"code": IMPORTS + code} for code, _ in ANSWERS))
    assert [answer["error"] or answer["result"] for answer in answers] == [expected for _, expected in ANSWERS]


def test_a_gap_fails_the_run_though_the_code_catches_it():
    os.mkdir("data")
    answers = batch(*(caught(code) | {"allowed_files": ["data:rw"]} for code, _ in GAPS))
    for (code, gap), answer in zip(GAPS, answers, strict=True):
        assert answer["stdout"] == "caught\n", code
        assert gap in (answer["error"] or {}).get("message", ""), code
        assert "--engine process" in answer["error"]["hint"]


def test_other_errors_are_the_codes_to_catch():
    answers = batch(*map(caught, NO_GAPS))
    assert [answer["error"] or answer["stdout"] for answer in answers] == ["caught\n"] * len(NO_GAPS)


def test_auto_moves_for_a_probe_and_for_a_missing_module():
    programs = [
        "import os; hasattr(os, 'fo' + 'rk')",
        "__import__('sqli' + 'te3').paramstyle",
        "import os; hasattr(os, 'O_BINARY')",
    ]
    answers = batch(*({"code": code} for code in programs))
    assert [(answer["execution"]["engine"], answer["result"]) for answer in answers] == [
        ("process", True),
        ("process", "qmark"),
        ("wasm", False),
    ]


@pytest.mark.engines
def test_a_mounted_file_shows_the_hosts_mode():
    os.mkdir("data", 0o750)
    for name, mode in {"data/tool": 0o755, "data/key": 0o600}.items():
        os.close(os.open(name, os.O_CREAT))
        os.chmod(name, mode)
    code = """import os, stat
found = [os.stat("data"), os.stat("data/tool"), os.fstat(os.open("data/key", os.O_RDONLY)), os.stat(__file__)]
[[stat.filemode(each.st_mode) for each in found], os.access("data/tool", os.X_OK), os.access("data/key", os.X_OK)]"""
    (answer,) = batch({"code": code, "allowed_files": ["data"]})
    assert answer["result"] == [["drwxr-x---", "-rwxr-xr-x", "-rw-------", "-rw-r--r--"], True, False]
