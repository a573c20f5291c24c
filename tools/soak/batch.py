"""Runs through `cloche batch`. What a killed one had not answered goes to the next."""

import collections
import json
import os
import select
import subprocess
import time
from pathlib import Path

from tools.soak import cases
from tools.soak.lane import Lane, Tally
from tools.soak.processes import PATIENCE

# So many requests fit in the pipe.
WINDOW = 128


def soak(lane: Lane, policies: Path) -> Tally:
    (policy := policies / f"{lane.name}.toml").write_text(cases.POLICY.format(who=lane.name))
    drawn = cases.draw(lane.seed, lane.name, with_live=False)
    unanswered: collections.deque[tuple[cases.Case, float]] = collections.deque()

    def drive(process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        assert process.stdout
        due, rest = [case for case, _ in unanswered], b""
        unanswered.clear()
        while due or unanswered or not lane.is_over:
            if len(unanswered) + len(due) <= WINDOW // 2 and not lane.is_over:
                room = min(WINDOW, lane.runs - lane.tally.runs) - len(unanswered) - len(due)
                due += [next(drawn) for _ in range(room)]
            unanswered.extend((case, time.monotonic()) for case in due)
            try:
                if due:
                    process.stdin.write("".join(json.dumps(case.calls[0].request) + "\n" for case in due).encode())
            except BrokenPipeError as error:
                return lane.judge_silence(error)
            due = []
            is_ready = select.select([process.stdout], [], [], PATIENCE)[0]
            if not (is_ready and (chunk := os.read(process.stdout.fileno(), 1 << 16))):
                return lane.judge_silence("its output ended" if is_ready else "it hangs")
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                case, sent = unanswered.popleft()
                lane.judge(case, case.calls[0], json.loads(line), sent)

    return lane.run(["batch", "-", "--jobs", "3", "--policy", str(policy)], drive)
