import json
import os
from pathlib import Path

import pytest

from support import LIBEXEC, cloche, error, lines_of, result


@pytest.mark.parametrize(
    ("policy", "line", "said"),
    [
        ('# a\n\nalowed_hosts = ["a"]', 3, '"allowed_hosts"'),
        ('ram = "1MB"\nallowed_hosts = [\n  "a",\n  "a b c",\n]\ncpu = "1s"', 2, "not a host"),
        ('```toml\nram = "1MB"\n```', 1, "fence"),
        ("timeout = 5", 1, "unit"),
        ("\ntimeout = 5s", 2, "not TOML"),
        ("ram = \u201c1MB\u201d", 1, "curly"),
        ('ram = "1MB"\nram = "2MB"', 2, "not TOML"),
        ('[tools.a]\ncommand = ["cat"]\nefect = "read"', 3, '"effect"'),
        ('[tools.a]\ncommand = "cat x"\neffect = "read"', 2, "array"),
        ('[tools.a]\neffect = "read"\ncommand = ["./none"]', 3, "not a program"),
        ('[tools.a]\nbuiltin = "sql"\ndatabase = "none.db"', 3, "none.db"),
        ('[tool.a]\ncommand = ["cat"]', 1, '"tools"'),
        ('[secrets.A]\nhosts = ["a"]\nfrom_env = "NOT_SET_ANYWHERE"', 3, "not set"),
        ('\n[secrets.A]\nfrom_env = "PATH"', 2, "hosts"),
        ('engines = ["wsam"]', 1, "wsam"),
        ('code = "1"', 1, "unknown key"),
        ('[tools.a]\ncommand = ["cat"]\neffect = "final"', 3, "irreversible"),
        ('[tools.a]\ncommand = ["cat"]\neffect = "write"\nspend = { cost = "1" }', 4, "no wallet"),
        ('[wallet]\n[tools.a]\ncommand = ["cat"]\nspend = { merchant = "m" }', 4, "amount"),
        ('[wallet]\nmerchants = ["a"]\n[tools.a]\ncommand = ["cat"]\nspend = { amount = "n" }', 5, "merchant"),
        ("[wallet]\ndaily_cap = 50.00", 2, "float"),
        ('[wallet]\n\nmax_per_tx = "$5"', 3, "decimal"),
        ('[wallet]\ndaily_cap = "-1"', 2, "negative"),
        ('[wallet]\ndialy_cap = "1"', 2, '"daily_cap"'),
        ('[wallet]\nmerchants = "acme"', 2, "array"),
        ('approval_timeout = "2d"', 1, "24h"),
        ("[mcp.t]", 1, "either a command or a url"),
        ('[mcp.t]\ncommand = ["cat"]\nurl = "http://127.0.0.1/"', 1, "either a command or a url"),
        ('[mcp.t]\ncommand = ["no-such-program"]', 2, "not a program"),
        ('[mcp.t]\nurl = "ftp://127.0.0.1/"', 2, "url must be"),
        ('[mcp.t]\nurl = "http://me:pass@127.0.0.1/"', 2, "no user or password"),
        ('[mcp.t]\nurl = "http://127.0.0.1/"\nsecret = "KEY"', 3, "one of [secrets]"),
        ('[mcp.t]\ncommand = ["cat"]\nonyl = []', 3, "only"),
        ('[mcp.t]\ncommand = ["cat"]\nonly = "a"', 3, "only must be an array"),
        ('[mcp.t]\ncommand = ["cat"]\nonly = []\ntools.a.effect = "read"', 4, "not in only"),
        ('[mcp.t]\ncommand = ["cat"]\ntools.a.effect = "safe"', 3, "effect"),
        ('[mcp.t]\ncommand = ["cat"]\ntools.a.efect = "read"', 3, '"effect"'),
        ('[mcp."a.b"]\ncommand = ["cat"]', 1, "name"),
        ('[mcp.t]\ncommand = ["cat"]\n[tools."t.a"]\ncommand = ["cat"]', 3, "belong to [mcp.t]"),
        ('approval = "always"', 1, "every-run"),
    ],
)
def test_an_error_gives_its_line(policy, line, said):
    failure = error("1", policy=policy)
    assert failure["error_type"] == "invalid_request"
    assert failure["message"].startswith(f"policy.toml, line {line}: ")
    assert said in failure["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_start_at_the_policys_own_folder(encoding):
    os.makedirs("conf/data")
    Path("conf/data/a").write_text("1")
    Path("conf/p.toml").write_text(
        'allowed_files = ["data"]\r\n[tools.t]\r\ncommand = ["cat", "data/a"]\r\neffect = "read"\r\n', encoding=encoding
    )
    assert (
        cloche("run", "--policy", "conf/p.toml", "-c", "[open('data/a').read(), call_tool('t')]").stdout == b'["1",1]\n'
    )


def test_a_policy_gives_defaults_and_is_read_only_when_named():
    assert "50 ms" in error("while 1: 0", policy='cpu = "50ms"\nenv_variables = ["A=1"]')["message"]
    assert result("import os; 'A' in os.environ") is False
    code = "import os; os.environ['A']"
    done = cloche(
        "batch",
        "-",
        "--policy",
        "policy.toml",
        "--cpu",
        "9s",
        stdin=lines_of({"code": code}, {"code": code, "env_variables": ["A=2"]}),
    )
    assert [json.loads(line)["result"] for line in done.stdout.splitlines()] == ["1", "2"]


@pytest.mark.parametrize(("deaths", "status", "said"), [(2, 0, "42"), (100, 125, "a worker died")])
def test_a_policy_is_read_again_if_its_worker_dies(deaths, status, said):
    parts = Path("parts").resolve()
    parts.mkdir()
    for part in LIBEXEC.iterdir():
        (parts / part.name).symlink_to(part)
    worker = parts / "cloche-worker"
    worker.unlink()
    worker.write_text(
        f"#!/bin/sh\necho >> {parts}/starts\n"
        f'[ $(/usr/bin/wc -l < {parts}/starts) -gt {deaths} ] && exec {LIBEXEC}/cloche-worker "$@"\n'
    )
    worker.chmod(0o755)
    Path("policy.toml").write_text('timeout = "5s"')
    done = cloche("run", "-c", "6 * 7", "--policy", "policy.toml", env={"CLOCHE_LIBEXEC": str(parts)})
    assert (done.returncode, said in (done.stdout + done.stderr).decode()) == (status, True), done.stderr
