"""The server's section."""

import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from bench.measure import CLOCHE, p50, row, table
from bench.peers import Peers

TURNS = 5
SECONDS = 3
BATCH_SIZE = 20_000


def in_batch(request: str, folder: Path) -> float:
    (folder / "requests").write_text(f"{request}\n" * BATCH_SIZE)
    with open(folder / "answers", "w+") as answers:
        start = time.perf_counter()
        subprocess.run([CLOCHE, "batch", folder / "requests"], stdout=answers, check=True)
        took = time.perf_counter() - start
        answers.seek(0)
        if [json.loads(line)["result"] for line in answers] != [2] * BATCH_SIZE:
            raise RuntimeError("a run went wrong")
    return BATCH_SIZE / took


def successes(address: str, token: str) -> int:
    request = urllib.request.Request(f"{address}/metrics", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return int(re.findall(r'runs_total{outcome="success"} (\d+)', answer.read().decode())[0])


def over_http(request: str, folder: Path, address: str, token: str, connections: int) -> float:
    """Only runs that succeeded count."""
    script = folder / "post.lua"
    script.write_text(f'wrk.method = "POST"\nwrk.body = [[{request}]]\nwrk.headers.Authorization = "Bearer {token}"\n')
    before, start = successes(address, token), time.perf_counter()
    command = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}s", "-s", str(script), f"{address}/v1/runs"]
    report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    return (successes(address, token) - before) / (time.perf_counter() - start)


def server(_: Peers) -> None:
    connections = 2 * len(os.sched_getaffinity(0))
    title = f"Over HTTP from {connections} connections, with a token, the log and receipts (median of {TURNS} turns)"
    table(title, "`1+1` in", "runs a second", "`cloche batch`", "ratio")
    with (
        tempfile.TemporaryDirectory() as name,
        subprocess.Popen([CLOCHE, "serve", "--json", "--listen", "0"], stdout=subprocess.PIPE) as process,
    ):
        try:
            assert process.stdout
            address, folder = json.loads(process.stdout.readline())["address"], Path(name)
            (policy := folder / "policy.toml").touch()
            token = subprocess.check_output([CLOCHE, "token", "create", "--policy", policy], text=True).strip()
            for language in ("JavaScript", "Python"):
                request = json.dumps({"code": "1+1", "language": language})
                turns = [
                    (over_http(request, folder, address, token, connections), in_batch(request, folder))
                    for _turn in range(TURNS)
                ]
                ours, plain = p50([turn[0] for turn in turns]), p50([turn[1] for turn in turns])
                row(language, ours, plain, ours / plain)
        finally:
            process.terminate()


SECTIONS = [server]
