import os
from pathlib import Path

import pytest

from authority import ask_json, calls, create_token, pay, set_clocks, shop, succeed, with_faults
from serving import Client
from support import cloche, wait_until

WIDE = """
timeout = "20s"
ram = "64MB"
compute = "high"
allowed_hosts = ["*.example.com", "GET https://api.test/v1/"]
allowed_files = ["data", "out::/out:rw"]
env_variables = ["SHARED", "FIXED=the policy's"]
packages = ["six", "idna==3.10"]
"""


@pytest.fixture
def holder(start_server):
    for folder in "data/inner", "out", "private":
        os.makedirs(folder)
        Path(folder, "name").write_text(folder)
    os.symlink("../private", "data/link")
    policy = WIDE + shop('max_per_tx = 5\ndaily_cap = 20\nask_above = 9\nmerchants = ["acme", "globex"]')
    return start_server(env=os.environ | {"SHARED": "shared", "FIXED": "the host's", "HIDDEN": "x"}).client(policy)


def test_a_token_is_stored_only_as_its_hash():
    token = create_token("", "--name", "shopper\x1b[2J")
    assert len(token) > 64
    assert token != create_token()
    home = Path(os.environ["CLOCHE_HOME"])
    assert not any(token[-32:].encode() in path.read_bytes() for path in home.iterdir())
    assert {path.stat().st_mode & 0o077 for path in home.glob("ledger*")} == {0}
    listed = succeed("token", "list")
    assert ("shopper\\u001b" in listed, token[-32:] in listed) == (True, False)


WIDER = [
    {"timeout": "21s"},
    {"cpu": "21s"},
    {"ram": "65MB"},
    {"disk": "257MB"},
    {"compute": 50000000001},
    {"max_output": "2MB"},
    {"max_processes": 65},
    {"max_retries": 1},
    {"max_requests": 1001},
    {"requests_per_second": 51},
    {"max_sent": "17MB"},
    {"max_received": "1GB"},
    {"engine": "vm"},
    {"allow_weaker": True},
    {"record": True},
    {"trust_file": True},
    {"python": "/usr/bin/python3"},
    {"allowed_hosts": ["example.com"]},
    {"allowed_hosts": ["*"]},
    {"allowed_hosts": ["a.example.com:8443"]},
    {"allowed_hosts": ["https://api.test/v1/"]},
    {"allowed_hosts": ["GET https://api.test/"]},
    {"allowed_files": ["data:rw"]},
    {"allowed_files": ["private"]},
    {"allowed_files": ["data/../private"]},
    {"allowed_files": ["/etc::e"]},
    {"allowed_files": ["/no/such/folder"]},
    {"env_variables": ["HIDDEN"]},
    {"packages": ["requests"]},
    {"packages": ["six[extra]"]},
    {"packages": ["idna==3.9"]},
]


def test_a_request_cannot_exceed_its_token(holder):
    local = [{"file": "/etc/hostname", "code": None}, {"default_python": "/bin/sh"}, {"allowed_files": ["data/link"]}]
    box = holder.open(engine="wasm", packages=[])
    for fields in WIDER + local:
        assert holder.post("/v1/runs", {"code": "1", "packages": [], **fields}).refusal == (403, "denied"), fields
        assert holder.post("/v1/plans", {"code": "1", "packages": [], **fields}).status in (400, 403), fields
        assert holder.post("/v1/sandboxes", {"packages": [], **fields}).status in (400, 403), fields
        assert holder.post(f"{box}/runs", {"code": "1", **fields}).status in (400, 403), fields


def test_a_request_inherits_and_may_narrow(holder):
    look = "import os; [os.environ.get(n) for n in ('SHARED', 'FIXED', 'OWN')], sorted(os.listdir('data'))"
    assert holder.run(look, packages=[])["result"] == [["shared", "the policy's", None], ["inner", "link"]]
    narrowed = {"env_variables": ["FIXED", "OWN=1"], "allowed_files": ["data/inner::data"], "packages": []}
    assert holder.run(look, **narrowed)["result"] == [[None, "the policy's", "1"], ["name"]]
    by_host = {"allowed_files": [os.path.abspath("out") + "::o:rw"], "packages": []}
    assert holder.run("open('o/new', 'w').write('x')", **by_host)["result"] == 1
    assert Path("out/new").exists()


def test_a_child_cannot_be_wider(holder):
    wallets = [
        {"daily_cap": "20.01"},
        {"max_per_tx": 6},
        {"ask_above": 10},
        {"merchants": ["other"]},
        {"name": "new"},
        {"currency": "EUR"},
    ]
    others = [
        {"engines": ["vm"]},
        {"tools": ["shell"]},
        {"tools": {"pay": {"command": ["sh"]}}},
        {"tools": {"new": {"command": ["sh"]}}},
        {"secrets": {"KEY": {"from_env": "HIDDEN", "hosts": ["a.example.com"]}}},
        {"expires_in": "31d"},
        {"approval_timeout": "24h"},
    ]
    for keys in WIDER + others + [{"wallet": wallet} for wallet in wallets]:
        assert holder.post("/v1/tokens", keys).refusal == (403, "denied"), keys
        assert holder.post("/v1/tokens", {"policy": keys}).status in (400, 403), keys
    for body in b"[]", b"{", b'{"timout": "1s"}', b'{"ram": "1MB", "policy": {"ram": "1TB"}}', b'{"policy": "ram = 1"}':
        assert holder.post("/v1/tokens", body).refusal == (400, "invalid_request"), body
    assert len(ask_json("token", "list")) == 1


def test_what_a_child_gave_up_stays_given_up(holder):
    child = holder.child(tools=[], allowed_files=["data/inner"], packages=[], engine="wasm", env_variables=[])
    assert child.run("open('data/inner/name').read()")["result"] == "data/inner"
    assert child.run(pay(1))["error"]["error_type"] == "denied"
    for keys in {"tools": ["pay"]}, {"allowed_files": ["data"]}, {"engine": "process"}, {"env_variables": ["SHARED"]}:
        assert child.post("/v1/tokens", keys).refusal == (403, "denied")
    grandchild = child.child(engine="auto", tools=None, wallet={"daily_cap": None, "merchants": None})
    assert grandchild.post("/v1/runs", {"code": "echo", "language": "shell"}).refusal == (403, "denied")
    os.rename("data/inner", "data/moved")
    os.symlink("../private", "data/inner")
    assert child.post("/v1/runs", {"code": "1"}).refusal == (403, "denied")
    planned = holder.child(approval="every-run")
    assert planned.post("/v1/tokens", {"approval": "never"}).refusal == (403, "denied")
    assert planned.child().post("/v1/runs", {"code": "1"}).refusal == (403, "denied")
    assert planned.post("/v1/sandboxes", {"packages": []}).refusal == (403, "denied")


def test_a_timeout_does_not_raise_the_cpu_limit(server):
    root = server.client()
    assert root.run("1", timeout="20s")["success"]
    assert root.child(timeout="20s").post("/v1/runs", {"code": "1", "cpu": "11s"}).refusal == (403, "denied")


def test_a_childs_spending_counts_against_every_ancestor(server):
    root = server.client(shop("daily_cap = 10"))
    child = root.child(wallet={"daily_cap": "6"})
    first, second = child.child(wallet={"daily_cap": "4"}), child.child()
    turns = [(first, 4, True), (first, 1, False), (second, 3, False), (second, 2, True), (child, 1, False)]
    for client, amount, is_paid in [*turns, (root, 5, False), (root.child(), 4, True), (root, "0.01", False)]:
        assert client.run(pay(amount))["success"] == is_paid
    assert [call["amount"] for call in calls()] == [4, 2, 4]


def test_revoking_takes_the_descendants_and_no_others(server):
    root = server.client()
    child, sibling = root.child(), root.child()
    grandchild = child.child()
    assert ask_json("token", "revoke", child.token_id[:10])["revoked"] == 2
    assert [one.post("/v1/runs", {"code": "1"}).status for one in (root, sibling, child, grandchild)] == [
        200,
        200,
        401,
        401,
    ]
    assert sorted(token["state"] for token in ask_json("token", "list")) == ["active", "active", "revoked", "revoked"]


def test_an_expired_token_is_not_revived_by_the_clock(start_server):
    server = start_server(env=with_faults())
    client = Client(server, create_token("", "--expires", "1h"))
    child = client.child()
    set_clocks(3601)
    assert (client.post("/v1/tokens", {}).status, child.post("/v1/runs", {"code": "1"}).status) == (401, 401)
    wait_until(lambda: {token["state"] for token in ask_json("token", "list")} == {"expired"})
    set_clocks(0)
    assert client.post("/v1/runs", {"code": "1"}).refusal == (401, "unauthorized")


def test_a_token_keeps_the_policy_that_it_was_made_with(server):
    client = server.client('timeout = "5s"')
    Path("token.toml").write_text('timeout = "1h"')
    assert client.post("/v1/runs", {"code": "1", "timeout": "6s"}).refusal == (403, "denied")


def test_explain_states_the_blast_radius(holder):
    said = succeed("token", "explain", holder.token, "--days", "3")
    for fact in (
        f"{os.getcwd()}/data,",
        f"{os.getcwd()}/out: it can change",
        "*.example.com",
        "variable FIXED",
        "acme, globex",
    ):
        assert fact in said
    assert "the policy's" not in said
    assert "Worst loss: 60.00 USD" in said
    child = holder.child(wallet={"daily_cap": "1.50"}, expires_in="47h")
    assert ask_json("token", "explain", child.token_id, "--days", "9")["worst_loss"] == "3.00"
    assert "Worst loss: unbounded" in succeed("token", "explain", create_token(shop("max_per_tx = 1")))
    assert "can spend nothing" in succeed("token", "explain", create_token())


def test_explain_tells_a_calls_limits_from_a_sandboxs_budgets():
    os.mkdir("out")
    policy = 'allowed_hosts = ["example.com"]\nallowed_files = ["out:rw"]\nmax_requests = 7\ndisk = "9MB"\n'
    token = create_token(f'{policy}total_cpu = "30s"\nbackground = true')
    requests, space, cpu = ask_json("token", "explain", token)["budgets"]
    assert (requests, space[:4]) == ("7 HTTP requests, with 16 MB sent and 256 MB received", "9 MB")
    assert (cpu[:4], "leaves running" in cpu) == ("30 s", True)
    assert "over its whole life, may use:\n  - 7 HTTP" in succeed("token", "explain", token)
    (cpu,) = ask_json("token", "explain", create_token())["budgets"]
    assert "leaves running" not in cpu


def test_explain_names_a_database_by_its_whole_path():
    Path("shop.db").touch()
    for path in ("shop.db", "./shop.db", os.path.abspath("shop.db")):
        token = create_token(f'[tools.sql]\nbuiltin = "sql"\ndatabase = "{path}"')
        assert f"the database {os.getcwd()}/shop.db, by SELECT alone" in succeed("token", "explain", token)


def test_what_a_childs_maker_wrote_cannot_disguise_it(holder):
    folder = "data/a\u202e\x9b\nWorst loss"
    os.mkdir(folder)
    child = holder.child(allowed_files=[folder], name="b\u202e\u200b")
    assert r"data/a\u202e\u009b\u000aWorst loss, and" in succeed("token", "explain", child.token_id)
    assert r"b\u202e\u200b" in succeed("token", "list")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["create"], "--policy"),
        (["create", "--policy", "token.toml", "--expires", "7"], "unit"),
        (["create", "--policy", "token.toml"], "holds the policy"),
        (["craete"], "token create"),
        (["revoke"], "needs a token"),
        (["revoke", ""], "no such token"),
        (["explain", "cloche_0"], "token list"),
    ],
)
def test_a_wrong_command_says_the_fix(words, said):
    create_token()
    Path("token.toml").write_text('allowed_files = [".::here:rw"]')
    done = cloche("token", *words)
    assert (done.returncode != 0, done.stdout) == (True, b"")
    assert said in done.stderr.decode()
