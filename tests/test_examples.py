import json
import os
import subprocess
import sys

from support import ROOT, cloche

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
