import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile

from reviewing import git, kept

import authority
from support import ROOT, Caller, cloche

EXAMPLES = ROOT / "examples"


def test_primes():
    assert cloche("run", EXAMPLES / "primes.py", "--input", 10).stdout == b"found 4 primes\n[2,3,5,7]\n"


def test_invoice():
    done = cloche("run", EXAMPLES / "invoice.ts", "--input-file", EXAMPLES / "invoice.json")
    assert done.stdout.endswith(b'{"cents":1220}\n')


def test_requests():
    answers = map(json.loads, cloche("batch", EXAMPLES / "requests.jsonl").stdout.splitlines())
    assert [answer["result"] or answer["error"]["error_type"] for answer in answers] == [
        5050,
        42,
        "timeout",
        "task_error",
    ]


def test_embed():
    assert json.loads(subprocess.check_output([ROOT / "build/bin/embed"], timeout=60))["result"] == 42


def test_dev_box():
    variables = os.environ | {"PYTHONPATH": str(ROOT / "build/sdk/python")}
    shown = subprocess.check_output([sys.executable, EXAMPLES / "dev_box.py"], env=variables, text=True, timeout=120)
    assert shown.splitlines() == [
        "from inside: hello, inside",
        "from the host: hello, host",
        "the REPL says: 42",
        "a greedy command: memory_limit",
        "greedy code: memory_limit",
        "the files are still there: ['server.py']",
        "and so is the server: hello, again",
        "which logged 3 requests",
    ]


def test_overnight(monkeypatch):
    shutil.copytree(EXAMPLES / "overnight", ".", dirs_exist_ok=True)
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    authority.enrol()
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build/sdk/python"))
    monkeypatch.setenv("PATH", f"{os.path.dirname(Caller.program)}:{os.environ['PATH']}")
    with subprocess.Popen([sys.executable, "job.py"], stdout=subprocess.PIPE, text=True) as agent:
        try:
            said = list(itertools.takewhile(lambda line: not line.startswith("waiting"), agent.stdout))
            assert said[:3] == ["the test passes: False\n", "what came back: files\n", "the test passes: True\n"]
            assert git("status", "--porcelain") == ""
            assert "+    return cents + cents * percent // 100\n" in authority.approve(authority.await_approval()["id"])
            assert agent.communicate(timeout=120)[0] == "applied: ['/project/prices.py']\n"
        finally:
            agent.send_signal(signal.SIGINT)
    assert (git("status", "--porcelain"), kept()) == (" M prices.py\n", [])


def test_piped():
    done = cloche(
        "run", "-", "--policy", EXAMPLES / "piped/policy.toml", stdin=(EXAMPLES / "piped/reply.txt").read_text()
    )
    assert done.stdout == b"1220\n"


def test_agent(tmp_path):
    key = {"MODEL_KEY": "k-3f9a1c"}
    command = [sys.executable, EXAMPLES / "agent/stand_in.py", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=os.environ | key, text=True
    ) as model:
        try:
            policy = (EXAMPLES / "agent/policy.toml").read_text().replace("8751", model.stdout.readline().strip())
            (tmp_path / "policy.toml").write_text(policy)
            done = cloche(
                "run", EXAMPLES / "agent/agent.py", "--policy", "policy.toml", "--entry", "solve", "--", "10!", env=key
            )
        finally:
            model.kill()
    assert b"error: name 'factorial' is not defined" in done.stdout
    assert done.stdout.endswith(b'"It is 3628800."\n')


def test_the_spending_cap_walk_through():
    folder = EXAMPLES / "spending-cap"
    blocks = re.findall(r"```(\w+)\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    script = "trap 'kill $! 2>/dev/null || true' EXIT\n" + "".join(text for kind, text in blocks if kind == "sh")
    variables = {
        "PATH": f"{os.path.dirname(Caller.program)}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "sdk/python"),
    }
    with tempfile.TemporaryDirectory() as short:
        environment = os.environ | variables | {"TMPDIR": short}
        shown = subprocess.check_output(["bash", "-ec", script], cwd=folder, env=environment, text=True, timeout=120)
    expected = [text for kind, text in blocks if kind == "text"]
    assert len(expected) == 4
    assert [text for text in expected if text not in shown] == []
