"""Each stated limit refuses what is far beyond it, by name, in a host whose memory is capped."""

import json
import resource
import sqlite3
import subprocess
from pathlib import Path

import pytest
from consoling import Page, by_link
from machines import VM
from test_e2b import START, keyed

import support
from authority import enrol
from serving import answer_on
from support import ask, assemble, cloche, envelope_of, error, only, result, run, started, status_of

pytestmark = pytest.mark.resources

MEGABYTE = 2**20
CAP = 768 * MEGABYTE


@pytest.fixture(autouse=True)
def capped(monkeypatch):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, resource.getrlimit(resource.RLIMIT_DATA)[1]))

    monkeypatch.setattr(support.Caller, "options", {"preexec_fn": cap})


def huge(name):
    """A terabyte that takes no room."""
    with open(name, "wb") as file:
        file.truncate(2**40)
    return name


def test_the_cap_holds_the_host():
    assert result("len(bytearray(100 << 20))", ram="2GB") == 100 * MEGABYTE
    assert not run("len(bytearray(1000 << 20))", ram="2GB")["success"]


@pytest.mark.parametrize("source", ["a file", "a stream"])
@pytest.mark.parametrize(
    ("words", "limit"),
    [
        (["run", "--lang", "python"], "10 MB"),
        (["run", "--lang", "wasm"], "10 MB"),
        (["run", "-c", "1", "--input-file"], "16 MB"),
        (["run", "-c", "1", "--stdin"], "256 MB"),
        (["run", "-c", "1", "--copy"], "256 MB"),
        (["run", "--request"], "400 MB"),
        (["run", "-c", "1", "--policy"], "1 MB"),
    ],
    ids=str,
)
def test_an_endless_file_is_refused(source, words, limit):
    done = cloche(*words, huge("huge") if source == "a file" else "/dev/zero")
    assert (done.returncode, done.stdout) == (2, b"")
    assert limit in done.stderr.decode()


def refusal_of(request):
    Path("request.json").write_text(request)
    done = cloche("run", "--request", "request.json", "--json")
    Path("request.json").unlink()
    return envelope_of(done)["error"]


def many(count, pattern):
    return [pattern % number for number in range(count)]


FIELDS = {
    "code": (lambda: "#" * 50 * MEGABYTE, "10 MB"),
    "input": (lambda: "x" * 60 * MEGABYTE, "16 MB"),
    "args": (lambda: ["x" * MEGABYTE] * 60, "16 MB"),
    "files": (lambda: dict.fromkeys(many(500_000, "%d"), ""), "100000"),
    "env_variables": (lambda: many(100_000, "A%d="), "1000"),
    "allowed_hosts": (lambda: many(100_000, "h%d.invalid"), "1000"),
    "allowed_files": (lambda: many(100_000, ".::m%d"), "32"),
    "allowed_imports": (lambda: many(100_000, "m%d"), "256"),
    "packages": (lambda: many(100_000, "p%d"), "200"),
    "tests": (lambda: [{}] * 100_000, "1000"),
}


@pytest.mark.parametrize("field", FIELDS)
def test_a_field_is_refused(field):
    value, limit = FIELDS[field]
    failure = refusal_of(json.dumps({"code": "1", field: value()}))
    assert failure["error_type"] == "invalid_request"
    assert limit in failure["message"]


@pytest.mark.parametrize(
    ("opening", "piece", "closing", "count", "limit"),
    [
        ("[", "0,", "0]", 30 * MEGABYTE, "16 MB"),
        ("[", "0,", "0]", 50 * MEGABYTE, "16 MB"),
        ("[" * 10**6, "", "]" * 10**6, 0, "256"),
    ],
    ids=["60 MB", "100 MB", "deep"],
)
def test_an_input_of_many_small_values_is_refused(opening, piece, closing, count, limit):
    failure = refusal_of(f'{{"code": "1", "input": {opening}{piece * count}{closing}}}')
    assert failure["error_type"] == "invalid_request"
    assert limit in failure["message"]


@pytest.mark.parametrize(
    ("entry", "count", "limit"),
    [
        ('tools.t%d.command = ["cat"]', 10_000, "1024"),
        ('secrets.S%d = { from_env = "PATH", hosts = ["a.invalid"] }', 1000, "64"),
        ('mcp.m%d.command = ["cat"]', 1000, "64"),
    ],
)
def test_a_policy_is_refused(entry, count, limit):
    failure = error("1", policy="\n".join(many(count, entry)))
    assert failure["error_type"] == "invalid_request"
    assert limit in failure["message"]


OUTPUT = "import os; os.mkdir('output')\n"
EVERY_DESCRIPTOR = "import os\nfor _ in range(1024): os.open('.', os.O_RDONLY)"
ECHO = 'tools.echo = { command = ["cat"], effect = "read" }'


@pytest.mark.engines
@pytest.mark.parametrize(
    ("language", "code", "limit"),
    [
        ("python", "'x' * 40_000_000", "16 MB"),
        # Deno inherits the cap, and reserves most of it.
        ("js", "'x'.repeat(2e7)", "16 MB"),
        ("python", "a = []\nfor _ in range(10**5): a = [a]\na", "256"),
        ("js", "let a = []; for (let i = 0; i < 1e5; i++) a = [a]; a", "256"),
        ("python", "import cloche\nwhile True: cloche.display('x' * 10**6)", "16 MB"),
        ("python", "call_tool('echo', a='x' * 40_000_000)", "16 MB"),
        ("js", "await callTool('echo', { a: 'x'.repeat(2e7) })", "16 MB"),
        only("process", "python", OUTPUT + "open('output/a', 'w').truncate(2**40)", "256 MB"),
        only(
            "wasm", "python", OUTPUT + "open('a', 'w')\nfor i in range(200_000): os.link('a', f'output/{i}')", "100000"
        ),
        only("wasm", "python", EVERY_DESCRIPTOR, "Too many open files"),
        only("process", "python", EVERY_DESCRIPTOR, "Too many open files"),
        ("python", "f = open('a', 'wb')\nwhile True: f.write(bytes(10**6))", "No space"),
    ],
)
def test_what_the_code_makes_is_refused(language, code, limit):
    assert limit in error(code, language, policy=ECHO, timeout="100s", disk="64MB")["message"]


@pytest.mark.engines
def test_more_output_than_the_host_could_hold_is_cut():
    envelope = run("import os\nline = b'x' * 2**20\nfor _ in range(1024): os.write(1, line)", timeout="100s")
    assert (envelope["truncated"]["stdout"], len(envelope["stdout"])) == (1024 * MEGABYTE, MEGABYTE)


def test_descriptors_in_mounts_are_bounded():
    Path("data").mkdir()
    Path("data/a").touch()
    code = (
        "import os\nn = 0\ntry:\n  while True: os.open('data/a', os.O_RDONLY); n += 1\nexcept OSError as e: print(e)\nn"
    )
    envelope = run(code, allowed_files=["data"])
    assert 250 <= envelope["result"] <= 256
    assert "Too many open files" in envelope["stdout"]


def test_calls_that_nobody_awaits_are_bounded():
    policy = 'tools.stall = { command = ["sleep", "100"], effect = "read" }'
    failure = error("const a = 'x'.repeat(4e6); for (;;) callTool('stall', { a })", "js", policy=policy, timeout="100s")
    assert (failure["error_type"], "128 MB" in failure["hint"]) == ("memory_limit", True)


@pytest.mark.parametrize(
    ("tool", "arguments", "limit"),
    [
        ('command = ["yes"]\neffect = "read"', "", "16 MB"),
        ('builtin = "sql"\ndatabase = "a.db"', "query=ROWS + 'i from n'", "10000 rows"),
        ('builtin = "sql"\ndatabase = "a.db"', "query=ROWS + 'hex(zeroblob(100000)) from n'", "16 MB"),
    ],
)
def test_an_endless_answer_of_a_tool_is_refused(tool, arguments, limit):
    sqlite3.connect("a.db").execute("create table t(a)").connection.close()
    code = (
        f"ROWS = 'with recursive n(i) as (select 1 union all select i + 1 from n) select '\ncall_tool('t', {arguments})"
    )
    assert limit in error(code, policy=f"[tools.t]\n{tool}")["message"]


def test_a_response_that_unpacks_to_far_more_is_refused(site):
    code = f"for await (const piece of (await fetch('{site.url}/bytes?count=100000000')).body);"
    assert "16 MB" in error(code, "js", allowed_hosts=[site.host], max_received="16MB")["message"]


@pytest.mark.parametrize("tables", ["(table 100000000 funcref)", "(table 1 funcref)" * 90])
def test_a_modules_tables_are_bounded(tables):
    module = assemble(f'(module {tables} (memory (export "memory") 1) (func (export "_start")))')
    assert "table" in error(module, "wasm")["message"]


def test_a_server_refuses_before_it_reads(server):
    client = server.client()
    box = client.open(engine="process")
    for path in "/v1/runs", "/mcp", "/v1/tokens":
        with client.send("POST", path, b"", {"Content-Length": 2**40}) as connection:
            assert answer_on(connection).refusal == (413, "invalid_request")
    with client.send("PUT", f"{box}/files/a", b"", {"Content-Length": 2**40}) as connection:
        assert answer_on(connection).expect(400)["error"]["exception"] == "ENOSPC"
    assert client.get("/v1/key", headers={"Long": "a" * MEGABYTE}).refusal == (431, "invalid_request")
    assert client.run("open('a', 'w').truncate(2**40)", box)["success"]
    assert client.get(f"{box}/files/a").expect(400)["error"]["exception"] == "EFBIG"


def status_for_a_terabyte(client, path):
    with client.send("POST", path, b"", {"Content-Length": 2**40}) as connection:
        return answer_on(connection).status


def test_so_do_the_console_and_e2bs_routes(server):
    key = keyed(server.client())
    box = key.create()
    routes = [(Page(server), "/sign-in/link"), (by_link(server), "/runs"), (key, "/v2/sandboxes")]
    routes += [(box, path) for path in ("/execute", START)]
    assert [status_for_a_terabyte(*route) for route in routes] == [413] * len(routes)
    assert status_for_a_terabyte(box, "/files?path=a") == 507
    box.execute("open('a', 'w').truncate(2**40)")
    assert "File too large" in box.get("/files?path=a").json["message"]


def link_many(name, pattern, count):
    """Quicker than making files. A file system allows only so many links to one."""
    for number in range(count):
        if number % 50_000 == 0:
            Path(name).unlink(missing_ok=True)
            Path(name).touch()
        Path(pattern % number).hardlink_to(name)


@pytest.mark.parametrize(
    ("fill", "reason"),
    [(lambda: huge("data/a"), "too much"), (lambda: link_many("a", "data/%d", 100_000), "too many files")],
    ids=["bytes", "files"],
)
def test_a_plans_mount_is_refused(server, fill, reason):
    Path("data").mkdir()
    fill()
    refusal = server.client('allowed_files = ["data"]').post("/v1/plans", {"code": "1"}).expect(400)["error"]
    assert (reason in refusal["message"], "1 GB, in up to 50,000 files" in refusal["hint"]) == (True, True)


@pytest.mark.parametrize(
    ("language", "line", "comment", "limit"),
    [("py", "import m%d\n", "#", "64 MB"), ("rs", "mod m%d;\n", "//", "32 MB")],
)
def test_a_gigabyte_of_imports_is_not_gathered(rust, language, line, comment, limit):
    enrol()
    Path("policy.toml").write_text('approval = "every-run"\nram = "2GB"')
    Path("one").write_text(comment + "x" * 4 * MEGABYTE)
    for name in many(250, f"m%d.{language}"):
        Path(name).hardlink_to("one")
    huge(f"m250.{language}")  # Its own error would show that the reading had gone on.
    Path(f"main.{language}").write_text("".join(many(251, line)))
    done = cloche("run", f"main.{language}", "--policy", "policy.toml")
    assert (done.returncode, f"limit of {limit}" in done.stderr.decode()) == (2, True), done.stderr


def test_arguments_that_no_person_could_read_are_refused():
    enrol()
    policy = 'tools.send = { command = ["cat"], effect = "irreversible" }'
    assert "256 KB" in error("call_tool('send', a='x' * 10**7)", policy=policy)["message"]


def test_a_machines_copies_are_refused(machine, monkeypatch):
    """QEMU would inherit the cap and not start, so the host's peak is read instead."""
    monkeypatch.setattr(support.Caller, "options", {})
    for name in "data", "work":
        Path(name).mkdir()
    huge("data/a")
    growing = {"code": "open('work/a', 'w').truncate(2**40)", "allowed_files": ["work:rw"], "disk": "16MB"}
    with started("batch", "-") as process:
        assert "64 GB" in ask(process, {"code": "1", "allowed_files": ["data"], **VM})["error"]["message"]
        assert "16 MB" in ask(process, growing | VM)["error"]["message"]
        assert int(status_of(process.pid)["VmHWM"].split()[0]) * 1024 < CAP
    assert not any(Path("work").iterdir())


def test_an_endless_message_to_the_mcp_server_is_refused():
    with started("mcp") as process:
        subprocess.run(["head", "-c", "1G", "/dev/zero"], stdout=process.stdin, check=True)
        process.stdin.write(b"\n")
        process.stdin.flush()
        assert "32 MB" in json.loads(process.stdout.readline())["error"]["message"]


def test_a_huge_recording_is_refused():
    assert b"65 MB" in cloche("replay", "./" + huge("recording")).stderr


@pytest.mark.parametrize(
    ("language", "code", "name"),
    [("py", "import a", "a.py"), ("js", "import './a.js'", "a.js"), ("rs", "mod a; fn main() {}", "a.rs")],
)
def test_a_huge_module_beside_a_file_is_refused(rust, language, code, name):
    huge(name)
    Path(f"main.{language}").write_text(code)
    done = cloche("run", f"main.{language}")
    assert done.returncode == 2
    assert f"{name} is larger than the limit of 10 MB" in done.stderr.decode()
