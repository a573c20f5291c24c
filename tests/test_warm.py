"""`cloche run --warm`. Forks of one template share a hash seed, which is how these tests tell that a run was warm."""

import contextlib
import ctypes
import errno
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import support
from sites import Site, make_tls
from support import LIBEXEC, cloche, descendants, envelope_of, is_gone, on_terminal, started, status_of, wait_until
from test_weaker import HOSTS, refuse

WARM = ["run", "--warm", "--engine", "process"]
SEED = "hash('seed')"
SLEEP = "import time; print('up', flush=True); time.sleep(600)"
LIBC = ctypes.CDLL(None)


def residents(**options):
    done = cloche("warm", **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return [int(line) for line in done.stdout.split()]


@pytest.fixture(autouse=True)
def no_resident_is_left(in_own_folder, request, monkeypatch):
    for name in {"each_user", "ordinary_user"} & set(request.fixturenames):
        request.getfixturevalue(name)
    monkeypatch.delenv("CLOCHE_WARM", raising=False)
    yield
    assert cloche("warm", "--stop").returncode == 0
    assert residents() == []


def warm(code, *flags, **options):
    return envelope_of(cloche(*WARM, "--json", "-c", code, *flags, **options))


def answer(code, *flags, **options):
    envelope = warm(code, *flags, **options)
    assert envelope["success"], envelope["error"]
    return envelope["result"]


def settled(code=SEED, *flags, **options):
    """The answer once it has come twice. A template whose files were only just written serves a single run."""
    answers = [answer(code, *flags, **options)]
    while answers[-2:-1] != answers[-1:]:
        assert len(answers) < 8, "no run was warm"
        answers.append(answer(code, *flags, **options))
    return answers[-1]


def name_of(resident):
    sockets = set()
    for link in Path(f"/proc/{resident}/fd").iterdir():
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(link))
    rows = [line.split() for line in Path("/proc/net/unix").read_text(errors="replace").splitlines()]
    return next("\0" + row[7][1:] for row in rows if len(row) == 8 and f"socket:[{row[6]}]" in sockets)


def sandboxed(resident):
    """Its processes that are in a sandbox, beneath a zygote's own namespace."""
    found = []
    for pid in descendants(resident):
        with contextlib.suppress(OSError):
            found += [pid] * (len(status_of(pid)["NSpid"].split()) > len(status_of(resident)["NSpid"].split()) + 1)
    return found


@contextlib.contextmanager
def sleeping(*flags):
    """A warm run that is under way, and its resident."""
    with started(*WARM, "-c", SLEEP, "--timeout", "1h", *flags) as process:
        assert process.stdout.readline() == b"up\n"
        (resident,) = residents()
        yield process, resident


# The same as without it


def test_warm_runs_share_a_template_and_nothing_else(each_user):
    seed = settled()
    leave = "import os, sys; seen = [os.path.exists('/tmp/left'), hasattr(sys, 'left')]\n"
    leave += f"open('/tmp/left', 'w').close(); sys.left = 1; [*seen, {SEED}]"
    assert [answer(leave) for _ in range(4)] == [[False, False, seed]] * 4
    assert len({answer("int.from_bytes(open('/dev/urandom', 'rb').read(6), 'big')") for _ in range(3)}) == 3
    assert len(residents()) == 1


def test_it_is_off_unless_asked_for():
    def seed(setting):
        return cloche("run", "--engine", "process", "-c", SEED, env={"CLOCHE_WARM": setting}).stdout

    assert seed("0") != seed("")
    assert cloche("run", "--warm", "--engine", "wasm", "-c", "6 * 7").stdout == b"42\n"
    assert residents() == []
    assert str(settled()).encode() in seed("1")


def test_the_envelope_is_that_of_a_cold_run(each_user):
    def lasting(envelope):
        execution = envelope.pop("execution")
        return envelope, [execution[name] for name in ("engine", "isolation", "limits", "teardown")]

    settled()
    for code in ["print('out'); 7", "1 / 0", "import os; os._exit(3)", "bytearray(2**30)"]:
        words = ["--engine", "process", "--json", "--ram", "64MB", "-c", code]
        cold, warmed = cloche("run", *words), cloche("run", "--warm", *words)
        assert (warmed.returncode, lasting(envelope_of(warmed))) == (cold.returncode, lasting(envelope_of(cold)))


@pytest.mark.parametrize(("language", "code"), [("shell", "echo 42"), ("js", "console.log(6 * 7)")])
def test_other_languages_are_lent_too(language, code):
    assert [warm(code, "--lang", language)["stdout"] for _ in range(4)] == ["42\n"] * 4
    assert descendants(*residents())


def test_concurrent_runs_have_their_own_callers_folder_variables_and_tools(tmp_path):
    code = "import os, cloche\nopen('data/written', 'w').write(os.environ['WHO'])\n"
    code += "os.makedirs('output', exist_ok=True); open('output/saved', 'w').close()\n"
    code += f"[os.environ['WHO'], open('data/given').read(), call_tool('where'), input(), {SEED}]"

    def run_as(who):
        folder = tmp_path / who
        (folder / "data").mkdir(parents=True, exist_ok=True)
        (folder / "data/given").write_text(who)
        (folder / "main.py").write_text(code)
        (folder / "policy.toml").write_text('tools.where = { command = ["where"], effect = "read" }')
        (folder / "where").write_text(f"#!/bin/sh\necho '\"{who}'$WHO'\"'\n")
        (folder / "where").chmod(0o755)
        variables = {"WHO": who, "PATH": f"{os.environ['PATH']}:{folder}"}
        flags = [
            "--policy",
            "policy.toml",
            "--env",
            "WHO",
            "--mount",
            "data::/sandbox/data:rw",
            "--stdin",
            "/dev/stdin",
        ]
        words = [*WARM, "main.py", "--json", "--save", "kept", *flags]
        done = cloche(*words, cwd=folder, env=variables, stdin=f"{who}\n", umask=0o077)
        envelope = json.loads(done.stdout)
        assert envelope["success"], envelope["error"]
        assert (folder / "data/written").read_text() == who
        assert (folder / "kept/output/saved").stat().st_mode & 0o077 == 0
        return envelope["result"]

    seed = settled()
    names = [f"caller{number}" for number in range(4)]
    with sleeping(), ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run_as, names)) == [[who, who, who, who, seed] for who in names]


def test_the_callers_descriptors_terminal_and_log_are_used():
    seed = settled()
    reading, writing = os.pipe()
    os.write(writing, SEED.encode())
    os.close(writing)
    done = cloche(*WARM, "--json", "--lang", "python", f"/dev/fd/{reading}", pass_fds=[reading])
    os.close(reading)
    assert envelope_of(done)["result"] == seed
    assert on_terminal(*WARM, "-c", r"print('\x1b[2J')") == "\\u001b[2J\r\n"
    logged = warm("1")["execution"]["run_id"]
    unlogged = warm("1", env={"CLOCHE_LOG": "off"})["execution"]["run_id"]
    assert [cloche("log", run).returncode == 0 for run in (logged, unlogged)] == [True, False]


def test_a_secret_and_a_host_are_the_callers():
    with Site(make_tls()) as site:
        host = f"localhost:{site.server_port}"
        policy = f'allowed_hosts = ["{host}"]\nsecrets.KEY = {{ from_env = "KEY", hosts = ["{host}"] }}'
        Path("policy.toml").write_text(policy)
        code = "import os, urllib.request as web\n"
        code += f"web.urlopen(web.Request('https://{host}/', headers={{'Authorization': os.environ['KEY']}})); {SEED}"
        seeds = set()
        for value in ("first-caller-value", "second-caller-value"):
            seeds.add(settled(code, "--policy", "policy.toml", env={"KEY": value, "SSL_CERT_FILE": "ca.pem"}))
            assert site.visits[-1]["headers"]["authorization"] == value
    assert len(seeds) == 1


def test_a_closed_pipe_ends_it_as_it_does_a_cold_run():
    def status(*flags):
        with started(
            "run", "--engine", "process", *flags, "-c", "import time\nwhile 1: print(1); time.sleep(.01)"
        ) as it:
            it.stdout.readline()
            it.stdout.close()
            return it.wait(60)

    assert status("--warm") == status() == -signal.SIGPIPE


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_a_warm_run(number):
    with sleeping() as (process, resident):
        guests = sandboxed(resident)
        process.send_signal(number)
        assert process.wait(30) == 130
        assert guests
        assert all(map(is_gone, guests))


def test_a_borrowed_guest_dies_with_its_caller(each_user):
    with sleeping() as (process, resident):
        guests = sandboxed(resident)
        assert guests
        # Stopped, an init cannot notice that its link has closed.
        for pid in guests:
            os.kill(pid, signal.SIGSTOP)
        process.kill()
        wait_until(lambda: all(map(is_gone, guests)))
    assert answer("1") == 1


@pytest.mark.plain
def test_it_works_without_namespaces():
    options = {"preexec_fn": lambda: refuse(HOSTS["docker"])}
    assert settled(SEED, "--allow-weaker", **options)
    cold = envelope_of(cloche("run", "--engine", "process", "--json", "-c", "1", **options))
    assert warm("1", **options)["error"] == cold["error"] is not None


# The resident's life


def test_the_resident_holds_nothing_of_its_starters(tmp_path):
    with open("held", "w") as held:
        assert answer("1", pass_fds=[held.fileno()], env={"PRIVATE": "value"}) == 1
    (resident,) = residents()
    assert os.readlink(f"/proc/{resident}/cwd") == "/"
    assert os.getsid(resident) == resident
    assert [os.readlink(f"/proc/{resident}/fd/{fd}") for fd in (0, 2)] == ["/dev/null"] * 2
    assert str(tmp_path / "held") not in [os.path.realpath(link) for link in Path(f"/proc/{resident}/fd").iterdir()]
    variables = Path(f"/proc/{resident}/environ").read_text().strip("\0").split("\0")
    assert [entry.partition("=")[0] for entry in variables] == ["CLOCHE_HOME", "CLOCHE_LIBEXEC"]


def test_racing_first_runs_leave_one_resident():
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(answer, map(str, range(6)))) == list(range(6))
    assert len(residents()) == 1


def test_each_state_folder_has_its_own(tmp_path):
    other = {"CLOCHE_HOME": str(tmp_path / "other")}
    try:
        assert settled() != settled(env=other)
    finally:
        cloche("warm", "--stop", env=other)
    assert (len(residents()), residents(env=other)) == (1, [])


def test_a_killed_resident_fails_its_run_once_and_is_replaced():
    os.mkdir("data")
    code = "open('data/runs', 'a').write('ran '); " + SLEEP
    with started(*WARM, "-c", code, "--mount", "data::/sandbox/data:rw", "--timeout", "1h") as process:
        assert process.stdout.readline() == b"up\n"
        (resident,) = residents()
        helpers = descendants(resident)
        os.kill(resident, signal.SIGKILL)
        assert process.wait(30) == 125
    assert Path("data/runs").read_text() == "ran "
    wait_until(lambda: all(map(is_gone, helpers)))
    assert settled()
    assert len(residents()) == 1


def test_a_killed_template_costs_no_run():
    seed = settled()
    for pid in descendants(*residents()):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert settled() != seed


def test_a_resident_that_does_not_answer_is_done_without():
    seed = settled()
    (resident,) = residents()
    os.kill(resident, signal.SIGSTOP)
    try:
        assert answer(SEED) != seed
    finally:
        os.kill(resident, signal.SIGCONT)
    assert answer(SEED) == seed


def test_stopping_lets_a_run_finish_and_leaves_nothing():
    with sleeping() as (process, resident), started("warm", "--stop") as stopper:
        helpers = descendants(resident)
        wait_until(lambda: residents() == [])
        assert (process.poll(), stopper.poll()) == (None, None)
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), stopper.wait(30)) == (130, 0)
        assert all(map(is_gone, [resident, *helpers]))


def test_it_ends_when_idle_but_not_during_a_run():
    with started("warm", "--serve", "--idle", "3s") as resident:
        assert int(resident.stdout.readline()) == resident.pid
        with sleeping() as (_, lender):
            time.sleep(4.5)
            assert [lender] == residents() == [resident.pid]
            assert b"running already" in cloche("warm", "--serve").stderr
        assert (resident.wait(30), resident.stderr.read()) == (0, b"")


@pytest.fixture
def own_installation(tmp_path, monkeypatch):
    """Enough of one for Python on the process engine."""
    folder = tmp_path / "cloche/libexec/cloche"
    shutil.copytree(LIBEXEC / "python", folder / "python")
    for name in ("cloche-nursery", "cloche-scanner", "probe.py"):
        shutil.copy(LIBEXEC / name, folder)
    (tmp_path / "cloche/bin").mkdir()
    monkeypatch.setattr(support.Caller, "program", shutil.copy(support.Caller.program, tmp_path / "cloche/bin/cloche"))
    return tmp_path / "cloche"


@pytest.mark.parametrize("part", ["bin/cloche", "libexec/cloche/cloche-nursery"])
def test_a_resident_is_never_used_after_an_upgrade_and_ends(own_installation, part):
    seed = settled()
    (resident,) = residents()
    os.replace(shutil.copy(own_installation / part, "new"), own_installation / part)
    assert answer(SEED) != seed
    wait_until(lambda: is_gone(resident))
    assert settled() != seed


# A Python that changes


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """The site-packages of an activated virtual environment."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    monkeypatch.setenv("PATH", f"{tmp_path}/env/bin:{os.environ['PATH']}")
    return next(tmp_path.glob("env/lib/*/site-packages"))


def install(packages, version):
    """As pip does. A template loads a package of this name ahead of the code."""
    shutil.rmtree(packages / "sympy", ignore_errors=True)
    (packages / "sympy/deep").mkdir(parents=True)
    (packages / "sympy/__init__.py").write_text("from sympy.deep.version import VERSION")
    (packages / "sympy/deep/version.py").write_text(f"VERSION = {version}")


VERSION = f"try:\n    from sympy import VERSION\nexcept ImportError:\n    VERSION = None\n[VERSION, {SEED}]"


def test_a_changed_environment_gives_a_cold_runs_answer(packages):
    def version_at_once_and_warm():
        return answer(VERSION)[0], settled(VERSION)[0]

    assert settled(VERSION)[0] is None
    install(packages, 1)
    assert version_at_once_and_warm() == (1, 1)
    install(packages, 2)
    assert version_at_once_and_warm() == (2, 2)
    (packages / "sympy/deep/version.py").write_text("VERSION = 3")
    assert version_at_once_and_warm() == (3, 3)
    (packages / "later.pth").write_text("import sympy; sympy.VERSION = 4")
    assert version_at_once_and_warm() == (4, 4)
    (packages / "later.pth").write_text("import sympy; sympy.VERSION = 5")
    assert version_at_once_and_warm() == (5, 5)
    shutil.copytree("env", "new", symlinks=True)
    Path("new", packages.relative_to(Path("env").absolute()), "later.pth").unlink()
    os.rename("env", "old")
    os.rename("new", "env")
    assert version_at_once_and_warm() == (3, 3)


def test_a_file_that_changes_while_a_template_starts_is_not_kept(packages):
    install(packages, 1)
    (packages / "sympy/__init__.py").write_text(
        "from sympy.deep.version import VERSION\nimport os, time\nopen('/tmp/loaded', 'w').close()\n"
        "while not os.path.exists(os.path.dirname(__file__) + '/deep/go'): time.sleep(0.01)"
    )
    answer("1")
    (resident,) = residents()
    with started(*WARM, "--json", "-c", VERSION) as first:
        wait_until(lambda: any(os.path.exists(f"/proc/{pid}/root/tmp/loaded") for pid in descendants(resident)))
        (packages / "sympy/deep/version.py").write_text("VERSION = 2")
        (packages / "sympy/deep/go").touch()
        assert json.loads(first.stdout.read())["result"][0] == 1
    assert answer(VERSION)[0] == 2


def test_a_users_site_folder_that_appears_is_seen(tmp_path):
    options = {"env": {"PATH": "/usr/bin:/bin", "PYTHONUSERBASE": str(tmp_path / "user")}}
    assert settled(VERSION, **options)[0] is None
    where = ["/usr/bin/python3", "-c", "import site; print(site.getusersitepackages())"]
    install(Path(subprocess.check_output(where, text=True, **options).strip()), 1)
    assert answer(VERSION, **options)[0] == settled(VERSION, **options)[0] == 1
    assert answer(VERSION, env=options["env"] | {"PYTHONNOUSERSITE": "1"})[0] is None


def test_a_shim_chooses_anew_for_each_run(packages, tmp_path):
    os.mkdir("shims")
    Path("shims/python3").write_text('#!/bin/sh\nexec "$(cat chosen)" "$@"\n')
    Path("shims/python3").chmod(0o755)
    for python in (str(tmp_path / "env/bin/python3"), "/usr/bin/python3"):
        Path("chosen").write_text(python)
        for _ in range(3):
            assert answer("import sys; sys.executable", env={"PATH": f"{tmp_path}/shims:/usr/bin:/bin"}) == python


# Who may use it


def without_new_privileges():
    assert LIBC.prctl(38, 1, 0, 0, 0) == 0


CONFINEMENTS = {
    "a limit": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (999, 999)),
    "no new privileges": without_new_privileges,
    "seccomp": lambda: refuse([("swapon", errno.EPERM, 0)]),
    "priority": lambda: os.nice(1),
    "I/O priority": lambda: subprocess.run(["ionice", "-c", "3", "-p", str(os.getpid())], check=True),
}


@pytest.mark.parametrize("confinement", CONFINEMENTS)
def test_a_confined_caller_gets_a_resident_as_confined(confinement):
    assert settled() != settled(preexec_fn=CONFINEMENTS[confinement])
    assert len(residents()) == 2


def test_a_run_that_moves_for_speed_borrows_its_sandbox():
    code = "for _ in range(3_000_000): pass"
    found = [envelope_of(cloche("run", "--warm", "--json", "-c", code)) for _ in range(4)]
    assert {(each["execution"]["engine"], each["execution"]["teardown"]) for each in found} == {("process", "verified")}
    assert len(residents()) == 1


def test_a_starter_without_address_randomisation_takes_it_from_nobody_else():
    code, no_randomisation = "int(open('/proc/self/personality').read(), 16)", 0x40000
    assert settled(code, preexec_fn=lambda: LIBC.personality(no_randomisation)) == no_randomisation
    assert answer(code) == 0


def test_a_caller_under_landlock_gains_nothing():
    def enter_domain():
        without_new_privileges()
        create_ruleset, restrict_self, make_block = 444, 446, ctypes.c_uint64(1 << 11)
        assert LIBC.syscall(restrict_self, LIBC.syscall(create_ruleset, ctypes.byref(make_block), 8, 0), 0) == 0

    assert settled(preexec_fn=without_new_privileges)
    cold = envelope_of(cloche("run", "--engine", "process", "--json", "-c", "1", preexec_fn=enter_domain))
    assert warm("1", preexec_fn=enter_domain)["error"] == cold["error"] is not None


def test_a_resident_says_nothing_to_another_program():
    seed = settled()
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(30)
        link.connect(name_of(*residents()))
        assert link.recv(1) == b""
    assert answer(SEED) == seed


def test_another_program_under_a_residents_name_is_told_nothing():
    answer("1")
    name = name_of(*residents())
    cloche("warm", "--stop")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(name)
        listener.listen()
        listener.settimeout(0.05)
        heard = []
        with started(*WARM, "-c", "6 * 7") as process:
            while process.poll() is None:
                with contextlib.suppress(TimeoutError), listener.accept()[0] as link:
                    heard.append(link.recv(1))
            assert process.stdout.read() == b"42\n"
    assert set(heard) == {b""}


def test_no_guest_reaches_the_resident(each_user):
    answer("1")
    code = f"import socket; socket.socket(socket.AF_UNIX).connect({name_of(*residents())!r})"
    assert warm(code)["error"]["exception"] in ("ConnectionRefusedError", "PermissionError")


@pytest.mark.parametrize(
    ("words", "variables", "said"),
    [
        (["run", "-c", "1"], {"CLOCHE_WARM": "yes"}, "CLOCHE_WARM must be 1 or 0"),
        (["warm", "stop"], {}, "cloche warm --stop"),
        (["warm", "--stop", "--serve"], {}, "give one"),
        (["warm", "--idle", "1h"], {}, "only for --serve"),
        (["warm", "--serve", "--idle", "5"], {}, "such as 1h"),
    ],
)
def test_a_wrong_setting_says_why(words, variables, said):
    done = cloche(*words, env=variables)
    assert done.returncode == 2
    assert said in done.stderr.decode()


def test_the_skill_tells_agents_to_use_it():
    assert b"| cloche run --warm " in cloche("skill").stdout
