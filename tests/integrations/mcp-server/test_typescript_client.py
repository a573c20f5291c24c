import json
import os
import subprocess
from pathlib import Path

from authority import approve, calls, enrol
from support import PATIENCE


def test_a_conversation(target, revision):
    enrol()
    environment = os.environ | {"CONVERSATION": json.dumps({"target": target, "revision": revision})}
    command = ["node", Path(__file__).with_name("client.mjs")]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as client:
        try:
            approval = client.stdout.readline().strip()
            assert (len(approval), calls()) == (12, [])
            approve(approval)
            assert client.wait(PATIENCE) == 0
        finally:
            client.kill()
    assert len(calls()) == 1
