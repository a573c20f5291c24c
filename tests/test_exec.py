"""`cloche exec`, through pipes and through a real terminal."""

import contextlib
import fcntl
import os
import pty
import random
import select
import signal
import subprocess
import sys
import termios
import time
import urllib.request
from pathlib import Path

import pytest

from support import PATIENCE, Caller, cloche, command_of, descendants, is_gone, started, status_of, wait_until

# What makes some terminal answer, or act beyond its screen.
QUESTIONS = [
    b"\x05",
    b"\033Z",
    b"\033[c",
    b"\033[>c",
    b"\033[6n",
    b"\033[?6n",
    b"\033[21t",
    b"\033[>q",
    b"\033[?u",
    b"\033[?1$p",
    b"\033[?1004h",
    b"\033[3J",
    b"\033[5i",
    b"\033P$qm\033\\",
    b"\033Ptmux;\033\033[6n\033\\",
    b"\033]0;title\a",
    b"\033]11;?\033\\",
    b"\033]52;c;dGV4dA==\a",
    b"\033_Ga=q\033\\",
    b"\033%@",
    b"\033\033[6n",
    b"\xc2\x9b",
    b"\xc2\x9a",
]


class Terminal:
    """A program that leads a session on a new terminal."""

    def __init__(self, command, **streams):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.ours, (30, 100))
        self.settings = termios.tcgetattr(self.theirs)
        self.shown = b""
        self.seen = 0
        self.process = subprocess.Popen(
            command,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0),
            env=os.environ | {"TERM": "xterm", "PS1": "host> "},
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.theirs) | streams,
            **Caller.options,
        )

    def read(self):
        while select.select([self.ours], [], [], 0.02)[0]:
            self.shown += os.read(self.ours, 65536)

    def expect(self, text):
        deadline = time.monotonic() + PATIENCE
        while (at := self.shown.find(text, self.seen)) < 0:
            assert time.monotonic() < deadline, self.shown
            self.read()
        self.seen = at + len(text)

    def type(self, keys, answer=b""):
        os.write(self.ours, keys)
        self.expect(answer)

    def wait(self):
        """The exit status, once the terminal is seen to be as it was."""
        wait_until(lambda: self.read() or self.process.poll() is not None)
        self.read()
        assert termios.tcgetattr(self.ours) == self.settings
        return self.process.returncode


@pytest.fixture
def terminal():
    with contextlib.ExitStack() as stack:

        def start(*words, command=None, **streams):
            made = Terminal(command or command_of(["exec", *words]), **streams)
            stack.callback(os.close, made.ours)
            stack.callback(os.close, made.theirs)
            stack.enter_context(made.process)
            stack.callback(made.process.kill)
            return made

        yield start


def shell(script, *flags, **options):
    return cloche("exec", *flags, "--", "bash", "-c", script, **options)


@pytest.mark.usefixtures("each_user")
def test_bytes_and_the_status_pass_through_unchanged():
    data = random.Random(1).randbytes(6_000_000) + b"".join(QUESTIONS)
    done = shell("tee /dev/stderr; test -t 0 -o -t 1 || exit 7", stdin=data)
    assert (done.returncode, done.stdout == data, done.stderr == data) == (7, True, True)


def test_a_slow_reader_holds_the_command_up_and_a_gone_one_ends_it():
    with started("exec", "--write", "--", "sh", "-c", "head -c 40M /dev/zero; touch done; yes") as process:
        process.stdout.read(1)
        time.sleep(0.3)
        assert not Path("done").exists()
        assert process.stdout.read(40 << 20) == bytes((40 << 20) - 1) + b"y"
        left = descendants(process.pid)
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (128 + signal.SIGPIPE, b"")
        wait_until(lambda: all(map(is_gone, left)))


@pytest.mark.usefixtures("each_user")
def test_the_folder_is_untouched_without_write():
    Path("Makefile").write_text("test:\n\t@pwd; cat Makefile > made\n")
    done = cloche("exec", "--", "make", "test")
    assert (done.returncode, done.stdout.decode(), os.listdir()) == (0, os.getcwd() + "\n", ["Makefile"])
    assert b"cloche changes show" in done.stderr
    assert (cloche("exec", "--read-only", "--", "make", "test").returncode, os.listdir()) == (2, ["Makefile"])
    assert cloche("exec", "--write", "--", "make", "test").returncode == 0
    assert Path("made").read_text() == Path("Makefile").read_text()


@pytest.mark.parametrize(
    ("words", "folder", "status", "said"),
    [
        (["--", "true"], "/", 2, "project's own folder"),
        (["--", "true"], "..", 2, "Cloche's own state"),
        (["--write"], ".", 2, "needs a command"),
        (["make", "-j2", "test"], ".", 2, "cloche exec -- make"),
        (["--lang", "js", "--", "true"], ".", 2, "unknown flag --lang"),
        (["--engine", "wasm", "--", "true"], ".", 2, "process"),
        (["--", "no-such-program"], ".", 127, "not found"),
        (["--timeout", "100ms", "--", "sleep", "60"], ".", 124, "--timeout"),
        (["--ram", "32MB", "--", "tail", "/dev/zero"], ".", 124, "--ram"),
        (["--", "sh", "-c", "pwd >&2; kill -SEGV $$"], "/usr/share", 139, "/project"),
    ],
)
def test_failures_have_their_status_and_say_why(words, folder, status, said):
    done = cloche("exec", *words, cwd=folder)
    assert (done.returncode, said in done.stderr.decode()) == (status, True), done.stderr


def test_limits_suit_a_build_unless_a_flag_or_the_policy_sets_them():
    script = "ulimit -u; ulimit -n; free -m | awk '/Mem/ {print $2}'; echo ${A-none} ${B-none}"
    processes, files, ram, *variables = shell(script, env={"A": "1"}).stdout.split()
    assert (int(processes) > 1000, int(files) > 1024, int(ram) >= 2048, variables) == (True, True, True, [b"none"] * 2)
    Path("policy.toml").write_text('ram = "100MB"\nmax_processes = 9\nenv_variables = ["A", "B=2"]\n')
    processes, _, ram, *variables = shell(
        script, "--policy", "policy.toml", "--ram", "90MB", env={"A": "1"}
    ).stdout.split()
    assert (int(processes) < 20, ram, variables) == (True, b"90", [b"1", b"2"])


def test_the_folders_virtual_environment_is_used_but_never_run_on_the_host():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    programs = Path(".venv/bin").resolve()
    (programs / "tool").write_text(f"#!{programs}/python\nimport sys; print(sys.prefix)")
    (programs / "tool").chmod(0o755)
    active = {"PATH": f"{programs}:{os.environ['PATH']}"}
    assert cloche("exec", "--write", "--", "tool", env=active).stdout.decode() == f"{programs.parent}\n"
    assert cloche("exec", "--write", "--python", ".venv", "--", "tool").stdout.decode() == f"{programs.parent}\n"
    (programs / "python3").unlink()
    (programs / "python3").write_text(f"#!/bin/sh\ntouch {os.getcwd()}/ran")
    (programs / "python3").chmod(0o755)
    assert (cloche("exec", "--", "true", env=active).returncode, Path("ran").exists()) == (0, False)


def test_a_version_managers_shim_does_not_read_the_folder(tmp_path_factory):
    """asdf and mise run whichever Python a file in the current folder names."""
    shim = tmp_path_factory.mktemp("shims") / "python3"
    shim.write_text(f'#!/bin/sh\npwd -P > {shim.parent}/asked-in\nexec {os.path.realpath(sys.executable)} "$@"')
    shim.chmod(0o755)
    assert cloche("exec", "--", "true", env={"PATH": f"{shim.parent}:{os.environ['PATH']}"}).returncode == 0
    assert (shim.parent / "asked-in").read_text() == "/\n"


def test_signals_are_passed_on_and_insisting_ends_a_deaf_command():
    script = 'for name in HUP TERM USR1 INT; do trap "echo $name" $name; done; echo; while :; do sleep 0.05; done'
    with started("exec", "--", "bash", "-c", script) as process:
        process.stdout.readline()
        for name in "HUP", "TERM", "USR1", "INT":
            process.send_signal(getattr(signal, f"SIG{name}"))
            assert process.stdout.readline().decode() == f"{name}\n"
        wait_until(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
        assert process.returncode in (130, -signal.SIGINT)  # one more may come as it is closing


def test_a_signal_ends_a_command_whose_output_nobody_reads():
    with started("exec", "--", "yes") as process:
        process.stdout.read(1)
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM


def test_a_shell_has_a_terminal_of_its_own(terminal):
    Path("long.txt").write_text("".join(f"line {number}\n" for number in range(200)))
    screen = terminal("--env", "PS1=guest> ", "--", "bash", "--norc")
    screen.expect(b"guest> ")
    screen.type(b"stty size; echo $TERM\r", b"30 100\r\nxterm\r\n")
    host = os.fstat(screen.theirs)
    for pid in descendants(screen.process.pid):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir() if os.geteuid() == 0 else []:
            with contextlib.suppress(FileNotFoundError):
                assert not os.path.samestat(descriptor.stat(), host)
    screen.type(b"sh -c 'trap \"stty size\" WINCH; echo $((6 * 7)); while :; do sleep 0.05; done'\r", b"42")
    termios.tcsetwinsize(screen.ours, (40, 120))
    screen.expect(b"40 120")
    screen.type(b"\x1a", b"Stopped")
    screen.type(b"kill -9 %1; sh -c 'echo $((6 * 8)); exec sleep 600'\r", b"48")
    screen.type(b"\x03", b"guest> ")
    screen.type(b"less long.txt\r", b"line 20")
    screen.type(b"G", b"line 199")
    screen.type(b"q", b"guest> ")
    screen.type(b"exit 3\r")
    assert screen.wait() == 3


@pytest.mark.parametrize("has_pty", [True, False])
def test_a_command_cannot_make_the_terminal_answer(terminal, has_pty):
    kept = "\033[1;38;5;200mrouge é\033[0m\033[2;3H\033[K".encode()
    Path("text").write_bytes(b"".join(b"<%s>" % question for question in QUESTIONS) + kept + b"\033]52;c;")
    script = "cat text; dd if=text bs=1 status=none >&2" if not has_pty else "dd if=text bs=1 status=none"
    screen = terminal("--", "sh", "-c", script, **({} if has_pty else {"stdin": subprocess.DEVNULL}))
    assert screen.wait() == 0
    assert screen.shown == (b"<>" * len(QUESTIONS) + kept) * (1 if has_pty else 2)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGTERM, 143), (b"\x1d" * 3, 137)])
def test_the_terminal_is_left_as_it_was(terminal, ending, status):
    screen = terminal("--", "sh", "-c", r"printf '\033[?1049;1000;2004h\033[?25l\033[31mready'; exec sleep 600")
    screen.expect(b"ready")
    assert not termios.tcgetattr(screen.ours)[3] & termios.ICANON
    screen.type(ending) if isinstance(ending, bytes) else screen.process.send_signal(ending)
    assert screen.wait() == status
    assert b"\033[?1049l\033[?25h\033[?1000l\033[?2004l\033[0m" in screen.shown[screen.seen :]


def test_the_hosts_shell_can_suspend_a_command(terminal):
    screen = terminal(command=["bash", "--norc", "--noediting", "+o", "history"])
    screen.type(f"{Caller.program} exec -- sh -c 'echo $((6 * 7)); exec sleep 600' < /dev/null\r".encode(), b"42")

    def states():
        statuses = map(status_of, descendants(screen.process.pid))
        return [status["State"][0] for status in statuses if status["Name"] == "sleep"]

    wait_until(lambda: states() == ["S"])
    screen.type(b"\x1a", b"Stopped")
    wait_until(lambda: states() == ["T"])
    screen.type(b"fg\r")
    wait_until(lambda: states() == ["S"])
    screen.type(b"\x03", b"host> ")
    screen.type(b"echo status $?\r", b"status 130")


def test_a_port_is_published():
    Path("page").write_text("served")
    with started("exec", "--port", 8000, "--", "python3", "-m", "http.server", 8000) as process:
        address = process.stderr.readline().split()[-1].decode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert opener.open(f"{address}/page", timeout=PATIENCE).read() == b"served"


@pytest.mark.usefixtures("machine")
def test_a_virtual_machine_has_a_terminal_and_gives_its_writes_back(terminal):
    flags = ["--engine", "vm", "--allow-weaker", "--ram", "256MB", "--disk", "64MB", "--write"]
    screen = terminal(*flags, "--", "sh", "-c", "stty size; read line; echo $line > made; exit 3")
    screen.expect(b"30 100")
    screen.type(b"typed\r")
    assert (screen.wait(), Path("made").read_text()) == (3, "typed\n")
