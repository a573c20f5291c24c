"""What an operator and an approver do at the command line."""

import contextlib
import fcntl
import json
import os
import pty
import select
import subprocess
import termios
from pathlib import Path

from support import PATIENCE, cloche, started, wait_until

PASSPHRASE = "correct horse battery"


def succeed(*words, **options):
    done = cloche(*words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def ask_json(*words, **options):
    return json.loads(succeed(*words, "--json", **options))


def create_token(policy="", *flags):
    Path("token.toml").write_text(policy)
    return succeed("token", "create", "--policy", "token.toml", *flags).strip()


def converse(words, answers, **options):
    """Run the command at a terminal, and type each answer at a prompt. Returns its status and all that it showed."""
    ours, theirs = pty.openpty()
    answers, shown, answered = list(answers), b"", 0
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with started(*words, preexec_fn=lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0), **(streams | options)) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while select.select([ours], [], [], PATIENCE)[0] and (chunk := os.read(ours, 65536)):
                shown += chunk
                line = shown[answered:].rpartition(b"\n")[2]
                if line.endswith(b": ") and line.startswith((b"Passphrase", b"New pass", b"The same")):
                    answered = len(shown)
                    answer = answers.pop(0)
                    os.write(ours, (answer() if callable(answer) else answer).encode() + b"\n")
        os.close(ours)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE)
    return process.returncode, shown.decode().replace("\r\n", "\n")


def enrol(*flags, **options):
    status, shown = converse(["approve", "--init", *flags], [PASSPHRASE, PASSPHRASE], **options)
    assert status == 0, shown


def approve(petition, *flags, **options):
    """Returns what the person was shown."""
    status, shown = converse(["approve", petition, *flags], [PASSPHRASE], **options)
    assert status == 0, shown
    return shown


def deny(petition):
    succeed("approve", petition, "--deny")


def pending():
    return ask_json("approve", "--list")


def await_petition():
    wait_until(pending)
    return pending()[0]
