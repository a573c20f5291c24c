import json
import subprocess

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
