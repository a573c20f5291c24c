"""An agent's job that outlasts its server. Run it from a copy of this folder: see README.md."""

import json
import subprocess

import cloche

TEST = ".venv/bin/python -B -m unittest check_prices"


def serve() -> tuple[subprocess.Popen[bytes], str]:
    server = subprocess.Popen(["cloche", "serve", "--listen", "0", "--json"], stdout=subprocess.PIPE)
    assert server.stdout
    return server, json.loads(server.stdout.readline())["address"]


def work(client: cloche.Client) -> str:
    with client.Sandbox(persist=True) as box:  # leaving the block pauses it
        box.exec("git status --short && python3 -m venv --without-pip .venv", cwd="/project").check()
        print("the test passes:", box.exec(TEST, cwd="/project").success)
        box.exec("sed -i 's|// 1000|// 100|' prices.py", cwd="/project").check()
        return box.id


def finish(client: cloche.Client, sandbox_id: str) -> None:
    box = client.attach(sandbox_id)
    print("what came back:", box.resumed)
    print("the test passes:", box.exec(TEST, cwd="/project").success)
    print(box.diff("prices.py"), "waiting for: cloche approve", sep="", flush=True)
    print("applied:", [change.path for change in box.apply("prices.py")])
    box.discard()
    box.delete()


token = subprocess.check_output(["cloche", "token", "create", "--policy", "policy.toml"], text=True)
server, address = serve()
try:
    sandbox_id = work(cloche.Client(address, token))
    server.kill()
    server.communicate()
    server, address = serve()
    finish(cloche.Client(address, token), sandbox_id)
finally:
    server.terminate()
    server.communicate()
