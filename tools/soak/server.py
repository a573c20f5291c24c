"""Runs through `cloche serve`, from a thread for each of several tokens."""

import contextlib
import http.client
import json
import subprocess
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.soak import cases
from tools.soak.client import SERVE, Client, address_of, create_token
from tools.soak.lane import Lane, Tally

TOKENS = 3


def cancel(client: Client, sandbox: str, request: cases.Json) -> cases.Json:
    """Closes the sandbox once the call has printed, and gives the call's envelope."""
    with contextlib.closing(Client(client.address, client.token)) as caller:
        answer = caller.send("POST", f"{sandbox}/runs", request, accept="text/event-stream")
        envelope: cases.Json = {} if answer.status == 200 else json.loads(answer.read())
        while not envelope:
            if not (line := answer.readline()):
                raise http.client.IncompleteRead(b"")
            if line == b"event: stdout\n":
                client.ask("DELETE", sandbox)
            elif line == b"event: result\n":
                envelope = json.loads(answer.readline().removeprefix(b"data: "))
        return envelope


def run_live(lane: Lane, client: Client, case: cases.Case) -> None:
    sent = time.monotonic()
    opened = client.ask("POST", "/v1/sandboxes", case.live)
    if "sandbox_id" not in opened:
        lane.judge(case, case.calls[0], opened, sent)
        return
    sandbox = f"/v1/sandboxes/{opened['sandbox_id']}"
    for call in case.calls:
        is_last = call is case.calls[-1]
        path = f"{sandbox}/{call.route}"
        envelope = cancel(client, sandbox, call.request) if is_last else client.ask("POST", path, call.request)
        if not lane.judge(case, call, envelope, sent):
            client.ask("DELETE", sandbox)
            return


def work(lane: Lane, client: Client, drawn: Iterator[cases.Case]) -> int:
    """Gives the number of answers that must have a receipt."""
    receipts = 0
    with contextlib.closing(client):
        try:
            while not lane.is_over and (case := next(drawn, None)):
                sent = time.monotonic()
                if case.live:
                    run_live(lane, client, case)
                else:
                    envelope = client.ask("POST", "/v1/runs", case.calls[0].request)
                    receipts += lane.judge(case, case.calls[0], envelope, sent)
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            lane.judge_silence(repr(error))
    return receipts


def soak(lane: Lane, policies: Path) -> Tally:
    names = [f"{lane.name}-{number}" for number in range(TOKENS)]
    tokens = [create_token(who, policies) for who in names]
    drawn = [cases.draw(lane.seed, who, with_live=True) for who in names]

    def work_through(address: str, shares: Iterable[Iterator[cases.Case]]) -> None:
        with ThreadPoolExecutor(TOKENS) as threads:
            counts = threads.map(lambda token, share: work(lane, Client(address, token), share), tokens, shares)
            lane.tally.receipts += sum(counts)

    def drive(process: "subprocess.Popen[bytes]") -> None:
        try:
            address = address_of(process)
        except json.JSONDecodeError:
            return lane.judge_silence("it gave no address")
        if not lane.is_mortal:
            with lane.warming_up(process.pid):
                work_through(address, map(cases.warm_up, names))
        work_through(address, drawn)

    return lane.run(SERVE, drive)
