"""Source is scanned, and passkeys are read, only in confined helpers, which the supervisor does not trust."""

import ast
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from consoling import Page, Passkey, by_link, with_passkey
from test_packages import hide_landlock

from support import (
    LIBEXEC,
    ROOT,
    ask,
    batch,
    descendants,
    error,
    is_gone,
    lines_of,
    started,
    status_of,
    wait_until,
)

SCANNERS = {"imports_of_python", "imports_of_javascript", "rust_modules_gather", "outline_find", "needs_of_python"}
SCAN_FILE, SCAN_MOUNTED, FOUND, MISSING, SCANNED, PASSKEY_YES = 221, 222, 223, 224, 225, 232
UNAVAILABLE = (503, "unavailable")

STAND_IN = f"""#!{sys.executable} -IS
import hashlib, os, struct
link = open(3, "rb")
def send(kind, payload=b""): os.write(3, struct.pack("<II", len(payload), kind) + payload)
def numbers(*values): return struct.pack(f"<{{len(values)}}Q", *values)
def fields(*values): return b"".join(struct.pack("<I", len(value)) + value for value in values)
def receive():
    size, kind = struct.unpack("<II", link.read(8))
    return kind, link.read(size)
send(32, numbers(1, 12))
question = receive()[1]
"""


@pytest.fixture
def replace(monkeypatch):
    """Gives the command helpers of the test's own: a name, and what it does once it has been asked. None restores it."""
    folder = Path("helpers").absolute()
    folder.mkdir()
    for path in LIBEXEC.iterdir():
        if path.name == "python":  # A sandbox's root shows it, and not where a link leads.
            shutil.copytree(path, folder / path.name)
        else:
            (folder / path.name).symlink_to(path)
    monkeypatch.setenv("CLOCHE_LIBEXEC", str(folder))

    def write(name, code):
        (folder / name).unlink()
        if code is None:
            (folder / name).symlink_to(LIBEXEC / name)
        else:
            (folder / name).write_text(STAND_IN + code)
            (folder / name).chmod(0o755)

    return write


def symbols(path):
    return set(subprocess.check_output(["llvm-nm-19", "--format=just-symbols", path], text=True).split())


def named(process, name):
    found = []
    for pid in descendants(process.pid):
        with contextlib.suppress(OSError):
            found += [pid] if status_of(pid)["Name"] == name and not is_gone(pid) else []
    return found


def native(number):
    """No wasm worker is wanted for it, so cloche-scanner scans it."""
    return {"code": f"import os; {number}", "engine": "process"}


@pytest.mark.parametrize("program", ["bin/cloche", "lib/libcloche.so.0"])
def test_the_supervisor_holds_no_scanner_and_no_use_of_libfido2(program):
    held = symbols(ROOT / "build" / program)
    assert "scan_run" in held
    assert symbols(LIBEXEC / "cloche-scanner") >= SCANNERS
    assert not held & SCANNERS
    contents, helper = (path.read_bytes() for path in (ROOT / "build" / program, LIBEXEC / "cloche-passkey"))
    for word in (b"libfido2.so", b"fido_assert_", b"fido_cred_"):
        assert (word in helper, word in contents) == (True, False)
    assert b"libcrypto.so" not in contents


def test_a_server_that_has_checked_passkeys_and_hashed_its_runtime_has_mapped_no_library_for_it(server):
    page = with_passkey(server)
    Page(server).sign_in(page.passkey).expect(200)
    assert server.client().post("/v1/runs", {"code": "import json; 1"}).expect(200)["result"] == 1
    mapped = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "libc.so" in mapped
    assert [name for name in ("libfido2", "libcbor", "libcrypto", "libssl", "libz.") if name in mapped] == []
    assert named(server.process, "cloche-passkey") == []


def test_the_scanner_is_confined_and_holds_nothing_of_the_callers():
    with open("held", "w") as held, started("batch", "-", pass_fds=[held.fileno()]) as process:
        assert ask(process, native(1))["result"] == 1
        (scanner,) = named(process, "cloche-scanner")
        status = status_of(scanner)
        assert int(status["Seccomp_filters"]) == int(status_of(process.pid)["Seccomp_filters"]) + 1
        assert (status["NoNewPrivs"], int(status["CapEff"], 16)) == ("1", 0)
        assert Path(f"/proc/{scanner}/environ").read_bytes() == b""
        opened = {os.readlink(fd).partition(":")[0] for fd in Path(f"/proc/{scanner}/fd").iterdir()}
        assert opened == {"/dev/null", "socket", "pipe"}
        process.kill()
        wait_until(lambda: is_gone(scanner))


def test_a_run_that_is_likely_to_be_on_wasm_starts_no_process_but_its_worker():
    with started("batch", "-", "--jobs", 1) as process:
        for code in ("1", "import json; 1", "```python\nimport re\n1\n```", "#!/usr/bin/env python3\n1"):
            assert ask(process, {"code": code})["result"] == 1
        assert [status_of(pid)["Name"] for pid in descendants(process.pid)] == ["cloche-worker"]


def test_no_worker_scans_the_source_of_a_run_with_a_secret(monkeypatch):
    monkeypatch.setenv("KEY", "a-long-enough-secret")
    Path("policy.toml").write_text('[secrets.KEY]\nfrom_env = "KEY"\nhosts = ["example.invalid"]\n')
    with started("batch", "-", "--policy", "policy.toml") as process:
        assert ask(process, {"code": "import json; 1"})["result"] == 1
        assert len(named(process, "cloche-scanner")) == 1


@pytest.mark.parametrize(
    ("request_", "name"), [(native(1), "cloche-scanner"), ({"code": "import os"}, "cloche-worker")]
)
def test_an_idle_scanner_that_dies_costs_nothing(request_, name):
    with started("batch", "-", "--jobs", 1) as process:
        assert ask(process, request_)["success"]
        (scanner,) = named(process, name)
        os.kill(scanner, signal.SIGKILL)
        wait_until(lambda: is_gone(scanner))
        assert ask(process, request_ | {"code": "import os; 2"})["result"] == 2


def test_a_scanner_that_dies_or_hangs_costs_only_its_own_run(replace):
    replace(
        "cloche-scanner",
        f"if b'die' in question: os._exit(1)\nif b'hang' in question: open({os.path.abspath('hung')!r}, 'w'); receive()\n"
        f"send({SCANNED}, numbers(0, 0, 0, 0, 0))",
    )
    died, after = batch(native("'die'"), native(2))
    assert (died["error"]["error_type"], after["result"]) == ("internal", 2)
    assert "the scanner died" in died["error"]["message"]
    with started("batch", "-", "--jobs", 2) as process:
        marks = {"code": "import os; os.mkdir('shared/ran')", "engine": "process", "allowed_files": ["shared:rw"]}
        os.mkdir("shared")
        process.stdin.write(lines_of(native("'hang'"), marks).encode())
        process.stdin.flush()
        wait_until(lambda: os.path.exists("hung") and os.path.exists("shared/ran"))
        left = descendants(process.pid)
        process.send_signal(signal.SIGINT)
        process.wait(5)
        wait_until(lambda: all(map(is_gone, left)))


def test_an_answer_is_remembered_only_while_the_neighbours_are_the_same():
    Path("main.py").write_text("import beside\n1")
    with started("batch", "-", "--jobs", 1) as process:
        for text, engine in [("", "wasm"), ("import subprocess", "process"), ("", "wasm")]:
            Path("beside.py").write_text(text)
            execution = ask(process, {"file": "main.py"})["execution"]
            assert (execution["engine"], execution["moved"]) == (engine, None)
        assert ask(process, native(1))["result"] == 1
        (scanner,) = named(process, "cloche-scanner")
        os.kill(scanner, signal.SIGSTOP)
        assert ask(process, native(1))["result"] == 1


def test_a_scanner_is_shown_only_source_from_beside_the_file(replace):
    for name in ("app/main.py", "app/ok.py", "app/data.txt", "app/.hidden.py", "outside.py", "mounted/in.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("import os")
    Path("app/link.py").symlink_to("../outside.py")
    files = ["data.txt", ".hidden.py", "../outside.py", os.path.abspath("outside.py"), "link.py", "data.txt\0.py", ""]
    questions = [(SCAN_FILE, "ok.py"), (SCAN_MOUNTED, "in"), *((SCAN_FILE, name) for name in files)]
    questions += [(SCAN_MOUNTED, name) for name in ("../outside", "..", "in.py", "in\0", "")]
    replace(
        "cloche-scanner",
        f"answers = [send(kind, name.encode()) or receive() for kind, name in {questions!r}]\n"
        f"open({os.path.abspath('answers')!r}, 'w').write(repr(answers))\nsend({SCANNED}, numbers(0, 0, 0, 0, 0))",
    )
    (envelope,) = batch({"file": "app/main.py", "engine": "process", "allowed_files": ["mounted::/sandbox"]})
    assert envelope["success"], envelope["error"]
    answers = ast.literal_eval(Path("answers").read_text())
    assert answers == [(FOUND, b"import os"), (FOUND, b""), *[(MISSING, b"")] * (len(questions) - 2)]


@pytest.mark.parametrize(
    "says",
    [
        f"send({SCANNED}, numbers(0, 0, 13, 8, 1))",
        f"send({SCANNED}, numbers(0, 0, 6, 2**64 - 1, 1))",
        f"send({SCAN_FILE}, b'a.py')",
        f"send({SCAN_FILE}, b'a' * 100000)",
    ],
    ids=["part", "outside", "question", "long"],
)
def test_a_scanner_cannot_choose_what_runs(replace, says):
    replace("cloche-scanner", says + "; receive()")
    failure = error("```py\ntext = 'print(1)'\n```", engine="process")
    assert (failure["error_type"], failure["message"]) == ("internal", "the scanner broke the protocol")


def test_a_scanners_questions_are_bounded(replace):
    replace(
        "cloche-scanner",
        f"for _ in range(3000): send({SCAN_FILE}, b'a.py'); receive()\nsend({SCANNED}, numbers(0, 0, 0, 0, 0))",
    )
    assert error("import os", engine="process")["message"] == "the scanner broke the protocol"


def test_a_passkeys_helper_that_fails_or_answers_something_else_lets_nobody_in(replace, start_server):
    server = start_server()
    passkey = with_passkey(server).passkey
    asked = "hashlib.sha256(question).hexdigest().encode()"
    for says in ["os._exit(1)", f"send({PASSKEY_YES})", f"send({PASSKEY_YES}, fields(b'0' * 64, b''))"]:
        replace("cloche-passkey", says)
        assert Page(server).sign_in(passkey).refusal == UNAVAILABLE
    replace("cloche-passkey", f"send({PASSKEY_YES}, fields({asked}, b'k' * 64))")
    page = by_link(server)
    assert page.enrol(Passkey()).refusal == UNAVAILABLE
    replace("cloche-passkey", None)
    page.enrol(Passkey()).expect(201)
    Page(server).sign_in(passkey).expect(200)


def test_without_landlock_no_passkey_is_read(start_server):
    answer = by_link(start_server("--allow-weaker", preexec_fn=hide_landlock)).enrol(Passkey())
    assert (answer.refusal, "Landlock" in answer.json["error"]["message"]) == (UNAVAILABLE, True)
