"""What an operator and an approver do at the command line."""

import base64
import contextlib
import fcntl
import json
import os
import pty
import select
import sqlite3
import subprocess
import termios
from pathlib import Path

from support import PATIENCE, ROOT, Caller, cloche, started, wait_until

PASSPHRASE = "correct horse battery"
first_key = {}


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
                if line.endswith(b": ") and line.startswith((b"Passphrase", b"New pass", b"The same", b"Show, ")):
                    answered = len(shown)
                    answer = answers.pop(0)
                    os.write(ours, (answer() if callable(answer) else answer).encode() + b"\n")
        os.close(ours)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE)
    return process.returncode, shown.decode().replace("\r\n", "\n")


def enrol(*flags, **options):
    """Sealing a key is slow by design, so a test that asks for nothing special is given the one that was made first."""
    key_file = Path(os.environ["CLOCHE_HOME"], "approver.key")
    is_usual = not (flags or options or Caller.options or key_file.exists())
    if is_usual and first_key:
        pending()  # It makes the ledger.
        alter_ledger("INSERT INTO approvers VALUES (?, ?, NULL)", *first_key["row"])
        key_file.touch(0o600)
        key_file.write_bytes(first_key["sealed"])
        return
    status, shown = converse(["approve", "--init", *flags], [PASSPHRASE, PASSPHRASE], **options)
    assert status == 0, shown
    if is_usual:
        with contextlib.closing(sqlite3.connect(f"file:{key_file.parent}/ledger.db?mode=ro", uri=True)) as ledger:
            (row,) = ledger.execute("SELECT public_key, enrolled_at FROM approvers")
        first_key.update(row=row, sealed=key_file.read_bytes())


def approve(approval, *flags, **options):
    """Returns what the person was shown."""
    status, shown = converse(["approve", approval, *flags], [PASSPHRASE], **options)
    assert status == 0, shown
    return shown


def deny(approval):
    succeed("approve", approval, "--deny")


def pending():
    return ask_json("approve", "--list")


def await_approval():
    wait_until(pending)
    return pending()[0]


def shop(wallet='daily_cap = "50.00"', tool='effect = "write"', script="cat"):
    """A policy whose tool `pay` notes each call in calls.jsonl, and then runs `script`."""
    Path("pay").write_text(
        f'#!/bin/sh\norder=$(cat)\nprintf "%s\\n" "$order" >> calls.jsonl\nprintf %s "$order" | {script}\n'
    )
    Path("pay").chmod(0o755)
    spend = 'spend = { amount = "amount", merchant = "merchant" }'
    return f'[tools.pay]\ncommand = ["./pay"]\n{spend}\n{tool}\n[wallet]\n{wallet}\n'


def pay(amount, merchant="acme"):
    return f"call_tool('pay', amount={amount!r}, merchant={merchant!r})"


def calls():
    path = Path("calls.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def statement_of(receipt):
    return json.loads(base64.b64decode(receipt["payload"]))


def receipts():
    """The predicate of each receipt in the ledger."""
    return [statement_of(json.loads(line))["predicate"] for line in succeed("verify", "--export").splitlines()]


def alter_ledger(statement, *values):
    home = Path(os.environ["CLOCHE_HOME"])
    with open(home / "ledger.lock") as lock, contextlib.closing(sqlite3.connect(home / "ledger.db")) as ledger:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with ledger:
            assert ledger.execute(statement, values).rowcount


def with_faults(**variables):
    """An environment in which tests/c/faults.c is preloaded."""
    library = {"LD_PRELOAD": str(ROOT / "build/test-bin/libfaults.so"), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    return os.environ | library | {"FAULT_CLOCK": os.path.abspath("clock")} | variables


def set_clocks(wall, since_boot=0):
    """Move the clocks of the commands that run with_faults(), by so many seconds."""
    Path("clock.new").write_text(f"{wall} {since_boot}")
    os.replace("clock.new", "clock")
