"""Where namespaces are refused. The command is started under a seccomp filter that stands for such a host."""

import ctypes
import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import support
from support import LIBEXEC, cloche, descendants, error, is_gone, result, run, started, wait_until
from test_process import attempts

SECCOMP = ctypes.CDLL("libseccomp.so.2")
SECCOMP.seccomp_init.restype = ctypes.c_void_p
ALLOW, FAIL_WITH, MASKED_EQUAL, NEW_USER = 0x7FFF0000, 0x50000, 7, 0x10000000

HOSTS = {
    "docker": [
        ("unshare", errno.EPERM, 0),
        ("clone3", errno.ENOSYS, 0),
        ("clone", errno.EPERM, NEW_USER),
        ("mount", errno.EPERM, 0),
    ],
    "ubuntu": [("mount", errno.EACCES, 0)],
    "bare": [("mount", errno.EACCES, 0), ("landlock_create_ruleset", errno.ENOSYS, 0)],
}
WEAKER = {"engine": "process", "allow_weaker": True}


def refuse(rules):
    handle = ctypes.c_void_p(SECCOMP.seccomp_init(ALLOW))
    for name, number, bit in rules:
        condition = (ctypes.c_uint64 * 3)(MASKED_EQUAL << 32, bit, bit)
        call = SECCOMP.seccomp_syscall_resolve_name(name.encode())
        assert SECCOMP.seccomp_rule_add_array(handle, FAIL_WITH | number, call, int(bit != 0), condition) == 0
    assert SECCOMP.seccomp_load(handle) == 0


@pytest.fixture(autouse=True)
def host(request, monkeypatch, in_own_folder):
    rules = HOSTS[getattr(request, "param", "docker")]
    monkeypatch.setattr(support.Caller, "options", {"preexec_fn": lambda: refuse(rules)})
    os.mkdir("temporary")
    monkeypatch.setenv("TMPDIR", os.path.abspath("temporary"))


every_host = pytest.mark.parametrize("host", ["docker", "ubuntu"], indirect=True)


@every_host
def test_the_process_engine_is_unavailable_and_says_the_fix():
    done = cloche("run", "-c", "import pandas; print('ran')")
    assert (done.returncode, done.stdout) == (125, b"")
    for words in (b"needs namespaces", b"--security-opt", b"--allow-weaker"):
        assert words in done.stderr


@every_host
def test_the_strict_profile_runs_pandas():
    code = """import os, sqlite3, tempfile, pandas as pd
from concurrent.futures import ThreadPoolExecutor
os.mkdir("output"); tempfile.NamedTemporaryFile().write(b"x"); sqlite3.connect("a.db").execute("create table t(a)")
sums = ThreadPoolExecutor().submit(pd.read_csv, "in.csv").result().groupby("k").v.sum()
sums.to_csv("output/sums.csv"); sums.to_dict()"""
    envelope = run(code, allow_weaker=True, files={"in.csv": "k,v\na,1\na,2\n"})
    assert (envelope["result"], sorted(envelope["files"])) == ({"a": 3}, ["a.db", "sums.csv"]), envelope["error"]
    assert envelope["files"]["sums.csv"] == "k,v\na,3\n"
    assert (envelope["execution"]["isolation"][:2], envelope["execution"]["teardown"]) == (
        ["seccomp", "landlock"],
        "verified",
    )
    assert os.listdir("temporary") == []


def test_what_may_run_on_wasm_does():
    assert run("import threading; 1")["execution"]["engine"] == "wasm"


@pytest.mark.parametrize("fields", [{"language": "sh"}, {"language": "js"}, {"allowed_files": ["temporary"]}])
def test_what_needs_namespaces_stays_unavailable(fields):
    assert error("1", **WEAKER, **fields)["error_type"] == "unavailable"


@pytest.mark.parametrize("host", ["bare"], indirect=True)
def test_without_landlock_either_nothing_runs():
    assert "neither namespaces nor Landlock" in error("1", **WEAKER)["message"]


def test_the_strict_profile_reaches_nothing_of_the_hosts():
    private = Path("private").absolute()
    private.write_text("hidden")
    before = private.stat()
    me = os.getpid()
    steps = [
        step.replace("P", repr(str(private)), 1)
        for step in ("open(P)", "os.chmod(P, 0)", "os.utime(P)", "os.truncate(P, 0)", "os.remove(P)", "os.listxattr(P)")
    ]
    steps += [f"os.open({str(private)!r}, os.O_TRUNC | {mode})" for mode in (0, 3)] + [
        f"os.link({str(private)!r}, 'a')"
    ]
    steps += [
        "os.listdir('../..')",
        f"open('/proc/{me}/environ')",
        f"os.kill({me}, 0)",
        "os.kill(0, 0)",
        f"os.pidfd_open({me})",
    ]
    steps += [
        f"resource.prlimit({me}, 0)",
        f"os.setpriority(0, {me}, 0)",
        f"os.sched_setaffinity({me}, os.sched_getaffinity(0))",
    ]
    steps += [
        f"fcntl.fcntl(1, fcntl.F_SETOWN, {me})",
        "call('syscall', 72 if os.uname().machine == 'x86_64' else 25, 1, ctypes.c_long(2**32 + 8), 0)",
    ]
    steps += ["socket.socket()", "socket.socket(socket.AF_UNIX)", "socket.socketpair(type=socket.SOCK_DGRAM)"]
    steps += ["os.fork()", "os.execv('/bin/true', ['true'])", "call('prctl', 1, 0)", "call('shmget', 0, 4096, 0)"]
    answers = attempts(*steps, **WEAKER)
    assert [
        step
        for step, answer in zip(steps, answers, strict=True)
        if answer not in ("EPERM", "EACCES", "ENOSYS", "ENOTSUP", "EXDEV")
    ] == []
    assert private.stat() == before


@pytest.mark.parametrize(
    ("code", "limit", "flag"),
    [
        ("while True: pass", {"cpu": "200ms"}, "--cpu"),
        ("keep = b'x' * 200_000_000; time.sleep(20)", {"ram": "32MB"}, "--ram"),
        ("open('a', 'wb').write(bytes(30_000_000))", {"disk": "1MB"}, "--disk"),
        (
            "for _ in range(20): threading.Thread(target=time.sleep, args=[20]).start()",
            {"max_processes": 4},
            "--max-processes",
        ),
    ],
)
def test_limits_hold_under_the_strict_profile(code, limit, flag):
    assert flag in error(f"import threading, time\n{code}", **WEAKER, **limit)["hint"]
    assert os.listdir("temporary") == []


def test_exits_and_crashes_are_told_apart():
    assert run("import os; os._exit(3)", **WEAKER)["execution"]["exit_code"] == 3
    assert error("import os; os.abort()", **WEAKER)["error_type"] == "crashed"


def test_scratch_space_of_any_shape_is_removed():
    assert (
        run("import os; os.mkdir('shut', 0)\nfor _ in range(200): os.mkdir('a'); os.chdir('a')", **WEAKER)["execution"][
            "teardown"
        ]
        == "verified"
    )
    assert os.listdir("temporary") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_strict_guest_ends_with_the_supervisor(number):
    with started("run", "--engine", "process", "--allow-weaker", "-c", "print()\nwhile True: pass") as process:
        process.stdout.readline()
        helpers = descendants(process.pid)
        process.send_signal(number)
        wait_until(lambda: all(map(is_gone, helpers)))
    assert not list(Path("temporary").glob("*/*/sandbox"))


def test_write_file_keeps_to_disk_under_the_strict_profile():
    script = """import cloche
with cloche.Sandbox(engine="process", allow_weaker=True, disk="1MB") as box:
    box.write_file("a", bytes(600_000)); box.write_file("a", b"a" * 700_000)
    for name, size in ("b", 600_000), ("a", 1_200_000):
        try: box.write_file(name, bytes(size))
        except OSError as error: print(error.errno)
    print([entry.name for entry in box.list_files(".")], box.read_file("a") == b"a" * 700_000)
    with box.watch("/tmp") as watch:
        box.move("a", "/tmp/d/"); box.write_file("/tmp/d/b", [b"b"]); box.remove("/tmp/d")
        print(watch.read().path, box.list_files("/tmp"))
    for path in "/tmp", "/sandbox", ".":
        try: box.remove(path)
        except OSError as error: print(error.errno, end=" ")"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"env": environment, "text": True, "timeout": support.PATIENCE, **support.Caller.options}
    assert (
        subprocess.check_output([sys.executable, "-c", script], **options) == "28\n28\n['a'] True\n/tmp/d []\n16 16 16 "
    )


def test_the_strict_profile_exposes_no_port_of_the_hosts():
    script = """import cloche, socket
with cloche.Sandbox(engine="process", allow_weaker=True) as box, socket.create_server(("127.0.0.1", 0)) as hosts:
    try: print(box.expose(hosts.getsockname()[1], timeout=0))
    except cloche.RunError as error: print(error.envelope.error.error_type, error.envelope.error.message)"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    options = {"env": environment, "text": True, "timeout": support.PATIENCE, **support.Caller.options}
    said = subprocess.check_output([sys.executable, "-c", script], **options)
    assert said.startswith("unavailable without namespaces")


def test_tools_work_under_the_strict_profile():
    assert result("call_tool('t', a=1)", **WEAKER, policy='tools.t = { command = ["cat"], effect = "read" }') == {
        "a": 1
    }


def test_doctor_explains():
    done = cloche("doctor", "--json")
    found = {(trial["engine"], trial["language"]): trial for trial in json.loads(done.stdout)}
    assert [found[key]["status"] for key in [("wasm", "python"), ("process", "python"), ("process", "shell")]] == [
        "ok",
        "weaker",
        "unavailable",
    ]
    assert "namespaces" not in found["process", "python"]["isolation"]
    assert b"process, python: only with --allow-weaker" in cloche("doctor").stdout


def test_doctor_finds_all_well_on_this_machine(monkeypatch):
    monkeypatch.setattr(support.Caller, "options", {})
    trials = json.loads(cloche("doctor", "--json").stdout)
    assert {trial["status"] for trial in trials if trial["engine"] != "vm" and trial["language"] != "rust"} == {"ok"}
    assert "pandas" in trials[4]["runtime"]


def test_the_apparmor_profile_names_the_installed_program():
    assert f'"{LIBEXEC}/cloche-nursery" flags=(unconfined)' in cloche("doctor", "--apparmor").stdout.decode()
