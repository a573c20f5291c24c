"""Plans: what is frozen, what is refused, the one attempt, and what the person is shown."""

import base64
import contextlib
import hashlib
import json
import os
import re
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from test_packages import index, programs  # noqa: F401

import support
from authority import approve, await_approval, converse, deny, enrol, pending
from serving import Client, serving
from support import LIBEXEC, PATIENCE, cloche, envelope_of, started, tagged_bytes

EVERY_RUN = 'approval = "every-run"\n'
READS_DATA = EVERY_RUN + 'allowed_files = ["data"]\n'
LONG = "x" * 40_000
"""Too long to be in a subject."""


def write(files):
    for name, contents in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())


def home():
    return Path(os.environ["CLOCHE_HOME"])


def stored():
    return sorted(path.name for path in home().glob("plans/v1/*"))


def subject_text(plan):
    with contextlib.closing(sqlite3.connect(f"file:{home()}/ledger.db?mode=ro", uri=True)) as ledger:
        return ledger.execute("SELECT subject FROM approvals WHERE id = ?", [plan]).fetchone()[0]


def subject_of(plan):
    return json.loads(subject_text(plan))


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def submit(client, code, **fields):
    return client.post("/v1/plans", {"code": code, "engine": support.Caller.engine, **fields})


def make(client, code, **fields):
    return submit(client, code, **fields).expect(201)["plan_id"]


def attempt(client, plan):
    return client.post(f"/v1/plans/{plan}/attempt")


def result_of(client, plan):
    envelope = attempt(client, plan).expect(200)
    assert envelope["success"], envelope["error"]
    return envelope["result"]


def refusal_of(answer):
    assert answer.refusal == (400, "invalid_request")
    return f"{answer.json['error']['message']}; {answer.json['error']['hint']}"


def view_of(plan):
    status, shown = converse(["approve", plan], [""])
    assert status == 0, shown
    return shown.rpartition("\nPassphrase")[0]


def overwrite(path, data):
    path.chmod(0o644)
    path.write_bytes(data)


@contextlib.contextmanager
def waiting(*words, policy=EVERY_RUN):
    """A local run that waits for a person: its plan, and a function that gives its envelope."""
    Path("policy.toml").write_text(policy)
    with started("run", "--policy", "policy.toml", "--json", *words) as process:
        support.wait_until(lambda: process.poll() is not None or pending())
        assert process.poll() is None, process.communicate()
        yield await_approval()["id"], lambda: json.loads(process.communicate(timeout=PATIENCE)[0])


@pytest.mark.engines
def test_a_plan_runs_once_and_only_when_approved(start_server, site, engine):
    enrol()
    code = f"import cloche, random, urllib.request\nurllib.request.urlopen('{site.url}/once')\nrandom.random()"
    with serving() as first:
        client = first.client(f'{EVERY_RUN}allowed_hosts = ["{site.host}"]')
        assert client.post("/v1/runs", {"code": code}).refusal == (403, "denied")
        made = submit(client, code, id="mine").expect(201)
        plan = made["plan_id"]
        assert made["digest"] == sha256(subject_text(plan).encode())
        assert attempt(client, plan).refusal == (403, "denied")
        assert site.visits == []

        approve(plan)
        with ThreadPoolExecutor(6) as pool:
            answers = list(pool.map(lambda _: attempt(client, plan), range(6)))
    assert {(answer.status, answer.body) for answer in answers} == {(200, answers[0].body)}
    envelope = answers[0].json
    assert (envelope["success"], envelope["id"], envelope["execution"]["engine"]) == (True, "mine", engine)

    client = Client(start_server(), client.token)
    assert attempt(client, plan).body == answers[0].body
    assert len(site.visits) == 1
    receipt = client.get(f"/v1/runs/{envelope['execution']['run_id']}/receipt").expect(200)
    predicate = json.loads(base64.b64decode(receipt["payload"]))["predicate"]
    assert predicate["plan"] == {"id": plan, "digest": made["digest"]}
    assert predicate["runtime"] == subject_of(plan)["runtime"]


def test_only_the_token_that_made_a_plan_attempts_it(server):
    enrol()
    parent = server.client(EVERY_RUN)
    maker = parent.child()
    plan, denied = make(maker, "1"), make(maker, "2")
    approve(plan)
    deny(denied)
    assert attempt(parent, plan).refusal == (403, "denied")
    for stranger in (parent.child(), maker.child(), server.client(EVERY_RUN)):
        assert attempt(stranger, plan).refusal == (404, "not_found")
    assert attempt(maker, "0" * 32).refusal == (404, "not_found")
    assert attempt(maker, denied).refusal == (403, "denied")
    assert result_of(maker, plan) == 1


@pytest.mark.engines
def test_the_attempt_gets_what_was_frozen(start_server, monkeypatch, tmp_path):
    enrol()
    write({"data/sub/in.txt": "before", "data/tool.sh": "#!/bin/sh\n"})
    os.symlink("sub/in.txt", "data/link")
    os.mkdir("data/empty")
    os.chmod("data/tool.sh", 0o700)
    code = """```python
import cloche, os, sys
@cloche.task(allowed_files=["data/sub"], env_variables=["LATER"])
def inner(): return open("data/sub/in.txt").read()
def enter(*args):
    try: open("data/new", "w")
    except OSError: is_read_only = True
    return [open("data/link").read(), inner()["result"], sorted(os.listdir("data")), is_read_only, args, cloche.input,
            sys.stdin.buffer.read().hex(), len(open("long").read()), os.environ["COLOUR"], os.environ.get("LATER")]
```"""
    fields = {"entry": "enter", "args": [2**70], "input": {"a": 1}, "stdin": tagged_bytes(b"\xff\0")}
    monkeypatch.setenv("COLOUR", "red")
    with serving(preexec_fn=lambda: os.umask(0o077)) as first:
        client = first.client(f'{READS_DATA}env_variables = ["COLOUR", "LATER"]')
        plan = make(client, code, files={"long": LONG}, **fields)
    assert str(tmp_path.parent) not in subject_text(plan)
    assert LONG not in subject_text(plan)

    shutil.rmtree("data")
    write({"data/sub/in.txt": "after"})
    monkeypatch.setenv("COLOUR", "blue")
    monkeypatch.setenv("LATER", "set")
    client = Client(start_server(), client.token)
    approve(plan)
    listing = ["empty", "link", "sub", "tool.sh"]
    expected = ["before", "before", listing, True, [2**70], {"a": 1}, "ff00", len(LONG), "red", None]
    assert result_of(client, plan) == expected


def test_the_subject_spells_out_limits_grants_and_engine(server, monkeypatch):
    write({"data/a": "1", "data/b/c": ""})
    os.symlink("a", "data/l")
    policy = f"""{READS_DATA}ram = "64MB"\nmax_retries = 3\nallowed_hosts = ["*.a.test", "GET https://b.test/v1/"]
[tools.look]\ncommand = ["true"]\neffect = "read"\n[wallet]\ndaily_cap = "5.00"\n"""
    client = server.client(policy)
    subject = subject_of(make(client, "import numpy", cpu="1.0005ms", seed=-1, pure=False))
    assert (subject["version"], subject["kind"], subject["engine"], subject["seed"]) == (
        1,
        "plan",
        "process",
        2**64 - 1,
    )
    assert subject["code"] == {"size": 12, "sha256": sha256(b"import numpy"), "text": "import numpy"}
    limits, grants = subject["limits"], subject["grants"]
    assert (limits["ram"], limits["cpu"], limits["max_retries"], len(limits)) == (64 << 20, "1.000500ms", 0, 12)
    assert grants["allowed_hosts"] == ["*.a.test", "GET https://b.test/v1/"]
    assert (grants["tools"], grants["wallet"]) == (["look"], {"daily_cap": "5.00"})
    listing = f"f 1 a\0{sha256(b'1')}\0d 0 b\0\0f 0 b/c\0{sha256(b'')}\0l 0 l\0a\0".encode()
    assert grants["mounts"] == [{"guest": "/sandbox/data", "sha256": sha256(listing), "entries": 4, "size": 1}]
    assert list(subject["stored"]) == stored() == [f"{sha256(listing)}.tree"]

    assert subject["runtime"]["sha256"]["python"] == sha256(Path(sys.executable).read_bytes())
    runtime = subject_of(make(client, "1", language="ts"))["runtime"]
    named = {"worker": "cloche-worker", "guest_image": "javascript.image", "compiler": "cloche-compiler"}
    assert runtime["engine"] == "wasm"
    for name, file in named.items():
        assert runtime["sha256"][name] == sha256((LIBEXEC / file).read_bytes())


def test_what_a_plan_cannot_have_is_refused(server):
    write({"data/a": "", "out/a": ""})
    client = server.client(EVERY_RUN + 'allowed_files = ["data", "out:rw"]\nmax_retries = 2')
    assert "comes from the policy: pass allowed_files" in refusal_of(submit(client, "1"))
    assert "writable mount at /sandbox/out" in refusal_of(submit(client, "1", allowed_files=["out:rw"]))
    assert "one attempt" in refusal_of(submit(client, "1", allowed_files=[], max_retries=1))
    hidden = {"m.py": "# coding: utf-7\n#+AAo-print(1)"}
    assert "m.py declares an encoding" in refusal_of(submit(client, "1", allowed_files=[], files=hidden))
    assert "2 MB" in refusal_of(submit(client, "1", allowed_files=[], id="x" * (2 << 20)))
    for beyond in ({"ram": "1GB"}, {"allowed_hosts": ["a.test"]}, {"allowed_files": ["/etc"]}):
        assert submit(client, "1", **({"allowed_files": []} | beyond)).refusal == (403, "denied")
    assert pending() == []


def test_a_mount_is_copied_only_if_all_of_it_can_be(server):
    write({"private": "hidden", **{f"data/{name}/a": "" for name in ("up", "absolute", "turn", "pipe", "large")}})
    os.symlink("../../private", "data/up/link")
    os.symlink(os.path.abspath("private"), "data/absolute/link")
    os.mkdir("data/turn/sub")
    os.symlink("..", "data/turn/sub/top")
    os.symlink("sub/top/..", "data/turn/link")
    os.mkfifo("data/pipe/fifo")
    os.truncate("data/large/a", (1 << 30) + 1)
    os.makedirs("data/deep" + "/d" * 65)
    client = server.client(READS_DATA)
    reasons = dict.fromkeys(["up", "absolute", "turn"], "the link link is absolute, or leads out")
    reasons |= {"pipe": "fifo is a pipe", "large": "too much for one plan", "deep": "too deep"}
    for name, reason in reasons.items():
        assert reason in refusal_of(submit(client, "1", allowed_files=[f"data/{name}"]))
    assert (pending(), stored()) == ([], [])


def test_a_changed_store_refuses_the_attempt(server):
    enrol()
    write({"data/a": "one"})
    client = server.client(READS_DATA)
    code = "import cloche; open('data/a').read(), len(cloche.input)"
    plan = make(client, code, input=LONG)
    twin = make(client, code, input=LONG)
    approve(plan)
    (tree,) = home().glob("plans/v1/*.tree")
    part = home() / "plans/v1" / subject_of(plan)["input"]["sha256"]
    changes = [
        lambda: overwrite(tree / "a", b"two"),
        lambda: (tree / "extra").touch(),
        lambda: shutil.rmtree(tree),
        lambda: overwrite(part, b'"' + b"y" * len(LONG) + b'"'),
        part.unlink,
    ]
    for change in changes:
        change()
        assert attempt(client, plan).refusal == (409, "conflict")
        status, shown = converse(["approve", twin], [])
        assert status != 0
        assert "has been changed" in shown
        # Freezing the same again mends the store.
        make(client, code, input=LONG)
    assert result_of(client, plan) == ["one", len(LONG)]


@pytest.mark.engines
def test_a_changed_runtime_or_package_refuses_the_attempt(start_server, monkeypatch, tmp_path, request, engine):
    enrol()
    libexec = tmp_path / "libexec"
    shutil.copytree(LIBEXEC, libexec, copy_function=lambda a, b: (os.symlink if is_large(a) else shutil.copy)(a, b))
    monkeypatch.setenv("CLOCHE_LIBEXEC", str(libexec))
    request.getfixturevalue("index").wheel("tiny")
    client = start_server().client(EVERY_RUN + 'packages = ["tiny"]')
    plan = make(client, "import tiny; tiny.version")
    approve(plan)
    (package,) = home().glob("packages/v1/sets/*/" + ("pack/1" if engine == "wasm" else "site/tiny/__init__.py"))
    for path in (libexec / ("python.pack" if engine == "wasm" else "python/template.py"), package):
        before, times = path.read_bytes(), path.stat()
        path.write_bytes(before[:-1] + bytes([before[-1] ^ 1]))
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        answer = attempt(client, plan)
        assert answer.refusal == (409, "conflict")
        assert "runtime" in answer.json["error"]["message"]
        path.write_bytes(before)
    assert result_of(client, plan) == "1.0"


def is_large(path):
    return os.path.getsize(path) > 2 << 20 and not path.endswith(".pack")


def test_nothing_in_a_plan_is_retried(server):
    enrol()
    client = server.client(EVERY_RUN + "max_retries = 2")
    plan = make(client, "import cloche\nprint(cloche.task(max_retries=1)(lambda: 1)()['error']['hint'])\n1 / 0")
    approve(plan)
    envelope = attempt(client, plan).expect(200)
    assert (envelope["error"]["exception"], envelope["execution"]["retries"]) == ("ZeroDivisionError", 0)
    assert "attempted once" in envelope["stdout"]


def test_the_store_keeps_only_what_plans_still_need(server, site):
    enrol()
    write({"data/a": "one"})
    client = server.client(f'{READS_DATA}allowed_hosts = ["{site.host}"]')
    meet = f"import urllib.request; urllib.request.urlopen('{site.url}/meet'); open('data/a').read()"
    running = make(client, meet)
    waits, denied = (make(client, "1", allowed_files=[], stdin=LONG + end) for end in "12")
    approve(running)
    deny(denied)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(result_of, client, running)
        support.wait_until(lambda: site.visits)
        last = make(client, "1", allowed_files=[], stdin=LONG + "3")
        assert stored() == sorted(name for plan in (running, waits, last) for name in subject_of(plan)["stored"])
        for _ in range(2):
            pool.submit(site.meeting.wait, PATIENCE)
        assert answer.result() == "one"
    deny(waits)
    make(client, "1", allowed_files=[], stdin=LONG + "3")
    assert stored() == list(subject_of(last)["stored"])
    assert result_of(client, running) == "one"


def test_a_full_store_takes_only_plans_that_need_none_of_it(server):
    client = server.client(EVERY_RUN)
    plan = make(client, "1", stdin=LONG)
    subject = subject_of(plan)
    subject["stored"] = dict.fromkeys(subject["stored"], 4 << 30)
    text = json.dumps(subject)
    with contextlib.closing(sqlite3.connect(home() / "ledger.db", timeout=PATIENCE)) as ledger, ledger:
        ledger.execute("UPDATE approvals SET subject = ?, digest = ?", [text, sha256(text.encode())])
    assert submit(client, "1", stdin=LONG + "!").refusal == (429, "busy")
    make(client, "1")
    deny(plan)
    make(client, "1", stdin=LONG + "!")


def test_a_secrets_value_is_in_no_plan(start_server, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2secret")
    secret = '[secrets.KEY]\nfrom_env = "KEY"\nhosts = ["a.test"]'
    plan = make(start_server().client(f'{EVERY_RUN}env_variables = ["KEY"]\n{secret}'), "1")
    assert subject_of(plan)["grants"]["secrets"] == ["KEY"]
    assert "hunter2secret" not in subject_text(plan)


def test_plans_that_are_frozen_at_once_keep_their_files(start_server):
    enrol()
    write({f"data/{number}/{name}": str(number) for number in range(8) for name in "abc"})
    first = start_server().client(READS_DATA)
    clients = [first, Client(start_server(), first.token)]
    with ThreadPoolExecutor(8) as pool:
        plans = list(pool.map(lambda n: make(clients[n % 2], "1", allowed_files=[f"data/{n}"]), range(8)))
    assert stored() == sorted(name for plan in plans for name in subject_of(plan)["stored"])
    assert all("Read-only folder 1 of 1" in view_of(plan) for plan in plans)


def test_no_request_can_mount_the_store(server):
    write({"data/a": ""})
    make(server.client(READS_DATA), "1")
    (tree,) = home().glob("plans/v1/*.tree")
    assert "Cloche's own state" in support.error("1", allowed_files=[f"{tree}::data"])["message"]


PROGRAMS = {
    "main.py": {
        "main.py": "print('ran')\nimport importlib, lib.first\ntry: importlib.import_module('other')\n"
        "except ImportError: pass\nelse: raise SystemExit(1)\nlib.first.value + open('data/a').read()",
        "lib/first.py": "from .second import value",
        "lib/second.py": "value = 'frozen'",
        "other.py": "",
    },
    "main.ts": {
        "main.ts": "console.log('ran');\nimport { readFileSync } from 'node:fs';\nimport { value } from './lib/first';\n"
        "value + readFileSync('data/a', 'utf8')",
        "lib/first.ts": "export { value } from './second.js';",
        "lib/second.js": "export const value = 'frozen';",
        "other.ts": "",
    },
}


@pytest.mark.engines
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_local_plan_freezes_its_imports(name, tmp_path):
    enrol()
    write({f"app/{path}": text for path, text in PROGRAMS[name].items()} | {"data/a": "!"})
    with waiting(f"app/{name}", "--mount", "data") as (plan, finish):
        imports = json.loads(subject_of(plan)["imports"]["text"])
        assert imports == {path: text for path, text in PROGRAMS[name].items() if path.startswith("lib/")}
        assert str(tmp_path) not in subject_text(plan)
        shutil.rmtree("app/lib")
        write({f"app/{name}": "0", "data/a": "?"})
        shown = approve(plan)
        envelope = finish()
    assert all(path in shown and text in shown for path, text in imports.items())
    assert (envelope["result"], envelope["stdout"], stored()) == ("frozen!", "ran\n", [])


@pytest.mark.engines
@pytest.mark.parametrize(("name", "code"), [("a.py", "raise ValueError"), ("a.js", "throw new Error()")])
def test_finding_imports_runs_none_of_the_code(name, code):
    write({name: code})
    with waiting(name) as (plan, finish):
        deny(plan)
        envelope = finish()
    assert (envelope["error"]["error_type"], envelope["execution"]["ended"]) == ("denied", None)


@pytest.mark.engines("process")
@pytest.mark.usefixtures("ordinary_user")
def test_an_ordinary_user_mounts_and_removes_a_frozen_copy():
    enrol()
    write({"data/sub/a": "one"})
    with waiting("--lang", "sh", "-c", "cat data/sub/a", "--mount", "data") as (plan, finish):
        assert len(stored()) == 1
        approve(plan)
        assert (finish()["stdout"], stored()) == ("one", [])


def test_a_local_plan_is_refused_before_anyone_is_asked():
    write({"policy.toml": EVERY_RUN, "a.py": "1", "bad.py": "def", "b.py": "import c", "c.py": "# coding: rot13"})
    os.mkdir("out")
    cases = {
        "writable mount": ["a.py", "--mount", "out:rw"],
        "trust_file": ["a.py", "--trust-file"],
        "max_retries": ["a.py", "--retries", "1"],
        "bad.py does not compile: line 1": ["bad.py"],
        "c.py declares an encoding": ["b.py"],
    }
    for reason, words in cases.items():
        failure = envelope_of(cloche("run", "--policy", "policy.toml", "--json", *words))["error"]
        assert failure["error_type"] == "invalid_request"
        assert reason in failure["message"]


def test_a_local_plan_checks_the_callers_python():
    enrol()
    write({"venv/pyvenv.cfg": f"home = {Path(os.path.realpath(sys.executable)).parent}\n", "venv/bin/keep": ""})
    python = Path(shutil.copy(os.path.realpath(sys.executable), "venv/bin/python3")).resolve()
    words = ["--python", "./venv", "-c", "import sys; sys.executable"]
    with waiting(*words) as (plan, finish):
        assert str(python) not in subject_text(plan)
        approve(plan)
        assert finish()["result"] == str(python)
    with waiting(*words) as (plan, finish):
        Path("new").write_bytes(python.read_bytes() + b"\0")
        os.chmod("new", 0o755)
        os.replace("new", python)
        approve(plan)
        assert finish()["error"]["error_type"] == "conflict"


def test_capsules_defaults_are_frozen():
    enrol()
    code = "import os\nfrom capsule import task\n@task(name='main')\ndef main(): return os.environ.get('A')"
    write({"a.py": code, "capsule.toml": '[tasks]\ndefault_env_variables = ["A"]'})
    with waiting("a.py", "--env", "A=1") as (plan, finish):
        os.remove("capsule.toml")
        assert '{"env_variables":["A"]}' in approve(plan)
        assert finish()["result"] == "1"


def test_the_code_is_shown_and_run_as_it_was_decoded(server):
    enrol()
    client = server.client(EVERY_RUN)
    plan = make(client, tagged_bytes(b"# coding: utf-7\n'shown' #+AAo-'hidden'"))
    assert re.search(r"^ +3 \| 'hidden'$", approve(plan), re.MULTILINE)
    assert result_of(client, plan) == "hidden"

    plan = make(client, "````sh\n```\necho inner\n```\n````")
    assert subject_of(plan)["code"]["text"] == "```\necho inner\n```\n"
    approve(plan)
    assert "inner\n" not in attempt(client, plan).expect(200)["stdout"]


def test_nothing_from_the_agent_can_pass_for_cloches_own_lines(server):
    enrol()
    trick = "\nFORGED\x1b[2J\rFORGED\u202e" + "FORGED " * 20
    write({f"data/{trick}": ""})
    os.symlink(trick, "data/link")
    fields = {"id": trick, "entry": trick, "input": trick, "args": [trick], "stdin": trick}
    fields |= {"files": {trick: trick}, "env_variables": [f"{trick}={trick}"]}
    mounts = [{"path": "data", "guest": trick}]
    shown = view_of(make(server.client(READS_DATA), f"#{trick}", allowed_files=mounts, **fields))
    forged = [line for line in shown.split("\n") if "FORGED" in line]
    assert len(forged) > 20
    assert [line for line in forged if not re.match(r"[ \d]{8} \| ", line) or len(line) > 80] == []
    assert not {"\x1b", "\r", "\u202e"} & set(shown)
    assert re.search(r"^ +3 \| FORGED\\u202e", shown, re.MULTILINE)


def test_the_person_is_told_of_all_that_can_run(server, site):
    enrol()
    write({"data/lib.py": "mounted = 1"})
    client = server.client(f'{READS_DATA}allowed_hosts = ["{site.host}"]\n[tools.look]\ncommand = ["true"]')
    lines = "".join(f"v{number} = 1\n" for number in range(9000))
    files = {"long.py": lines, "short.txt": "a note", "long.csv": lines, "m.pyc": tagged_bytes(b"\xff")}
    shown = view_of(make(client, lines.replace("v", "w"), files=files, input={"to": "acme"}, timeout="2s"))
    for text in ("9000 | v8999 = 1", "9000 | w8999 = 1", "a note", '{"to":"acme"}', "lib.py", sha256(b"\xff")):
        assert text in shown
    assert re.search(r"timeout +2 s\n", shown)
    summary = shown.rpartition("If you approve")[2]
    for text in (site.host, "look", "/sandbox/data", "9000 lines of python", "NOT SHOWN: what 3 files hold"):
        assert text in summary
    assert "Grants: 1 host, 1 tool, 0 secrets, 1 folder, 0 variables, 0 packages, no wallet." in summary


def test_a_pure_plan_stays_pure(start_server):
    enrol()
    with serving() as server:
        client = server.client(READS_DATA.replace("data", ".") + '[tools.mark]\ncommand = ["true"]\n')
        plan = make(client, "import sys\nimport os", pure=True, allowed_imports=["sys"])
        assert (subject_of(plan)["grants"]["tools"], subject_of(plan)["grants"]["mounts"]) == ([], [])
        assert "import, though it is pure:" in view_of(plan)
        approve(plan)
        assert attempt(client, plan).expect(200)["error"]["message"] == "pure code cannot import os"
