"""A lane is one supervisor after another, with its share of the runs and of the kills, in a process of its own."""

import collections
import contextlib
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tools.soak import checks, processes
from tools.soak.cases import Call, Case, Json
from tools.soak.kills import Kills

RUNS_TO_A_KILL = 600
FEWEST_KILLS = 12
KILLS_TO_A_SUPERVISOR = 6
SAMPLES = 30
MOST_FAULTS = 20


@dataclass
class Tally:
    runs: int = 0
    kinds: collections.Counter[str] = field(default_factory=collections.Counter)
    kills: collections.Counter[str] = field(default_factory=collections.Counter)
    explained: int = 0
    receipts: int = 0
    """The answers that must have one."""
    samples: list[checks.Usage] = field(default_factory=list)
    cgroups: set[Path] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)


class Lane:
    def __init__(self, name: str, runs: int, seed: str, is_mortal: bool, deadline: float) -> None:
        self.name, self.runs, self.seed, self.is_mortal, self.deadline = name, runs, seed, is_mortal, deadline
        self.tally, self.kills = Tally(), Kills()
        self.progress = threading.Condition()
        self.chance = random.Random(f"{seed} {name}")
        self.kills_due = 0
        self.next_kill = self.gap()
        self.started, self.is_harassed = 0.0, False

    def gap(self) -> int:
        return self.chance.randint(1, 2 * min(RUNS_TO_A_KILL, self.runs // FEWEST_KILLS + 1))

    @property
    def is_over(self) -> bool:
        return self.tally.runs >= self.runs or len(self.tally.faults) >= MOST_FAULTS or time.monotonic() > self.deadline

    def fault(self, text: str) -> None:
        print(f"{self.name}: {text}", flush=True)
        self.tally.faults.append(text)

    def judge(self, case: Case, call: Call, envelope: Json, sent: float) -> bool:
        """True if it is the answer that was wanted."""
        wrong = checks.differences(call, envelope)
        with self.progress:
            self.tally.runs += 1
            self.tally.kinds[case.kind] += 1
            if self.tally.runs >= self.next_kill:
                self.progress.notify_all()
            if wrong and checks.is_explained(case, call, envelope, self.kills, sent, time.monotonic()):
                self.tally.explained += 1
            elif wrong:
                self.fault(f"{case.kind}: {'; '.join(wrong)}\n  asked {call.request}\n  got {envelope}")
            # The runs may not leave the kills behind.
            self.progress.wait_for(lambda: self.tally.runs < self.next_kill or not self.is_harassed)
        return not wrong

    def judge_silence(self, why: object) -> None:
        """The supervisor has stopped answering."""
        if not any(kill.victim == "supervisor" and kill.start > self.started for kill in self.kills.made):
            self.fault(f"the supervisor stopped answering: {why}")

    def harass(self, supervisor: int) -> None:
        """Samples and kills by the count of runs, so that a slow machine has no more of either."""
        while True:
            with self.progress:
                self.progress.wait_for(lambda: self.tally.runs >= self.next_kill or not self.is_harassed)
                if not self.is_harassed:
                    return
                self.next_kill = self.tally.runs + self.gap()
                self.progress.notify_all()
            self.kills_due += 1
            if not self.is_mortal and self.tally.runs * SAMPLES >= len(self.tally.samples) * self.runs:
                self.tally.samples.append(checks.usage_of(supervisor))
            if self.is_mortal and self.kills_due % KILLS_TO_A_SUPERVISOR == 0:
                self.tally.cgroups |= checks.cgroups_of(supervisor)
                self.kills.make("supervisor", processes.Process(supervisor, os.getpid()))
                return
            self.kills.make_among_helpers(supervisor, self.chance)

    @contextlib.contextmanager
    def warming_up(self, supervisor: int) -> Iterator[None]:
        """Nothing is killed meanwhile, and the first sample follows, so that filling pools is not taken for growth."""
        with self.progress:
            self.next_kill = sys.maxsize
        yield
        self.tally.samples.append(checks.usage_of(supervisor))
        with self.progress:
            self.next_kill = self.tally.runs + self.gap()

    def relent(self) -> None:
        with self.progress:
            self.is_harassed = False
            self.progress.notify_all()

    def serve(self, words: list[str], drive: Callable[["subprocess.Popen[bytes]"], None]) -> None:
        """One supervisor's life. `drive` gives it work until the lane is over or it dies."""
        self.started, self.is_harassed = time.monotonic(), True
        pipe = subprocess.PIPE
        with (
            subprocess.Popen([checks.CLOCHE, *words], stdin=pipe, stdout=pipe, bufsize=0) as process,
            ThreadPoolExecutor(1) as thread,
        ):
            killer = thread.submit(self.harass, process.pid)
            killer.add_done_callback(lambda _: self.relent())
            try:
                drive(process)
            except BaseException:
                process.kill()
                raise
            finally:
                self.relent()
                if failure := killer.exception():
                    self.fault(f"the killing stopped: {failure!r}")
            self.tally.cgroups |= checks.cgroups_of(process.pid)
            self.stop(process, is_batch=words[0] == "batch")
        for text in processes.survivors(patience=10):
            self.fault(text)

    def stop(self, process: "subprocess.Popen[bytes]", is_batch: bool) -> None:
        assert process.stdin
        (process.stdin.close if is_batch else process.terminate)()
        try:
            process.wait(processes.PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
        if process.wait():
            self.judge_silence(f"its status is {process.returncode}")

    def run(self, words: list[str], drive: Callable[["subprocess.Popen[bytes]"], None]) -> Tally:
        processes.adopt_orphans()
        while not self.is_over:
            self.serve(words, drive)
        if self.tally.runs < self.runs:
            self.fault(f"it stopped after {self.tally.runs:,} of {self.runs:,} runs")
        for text in checks.growth(self.tally.samples) if self.tally.samples else []:
            self.fault(text)
        self.tally.kills.update(kill.victim for kill in self.kills.made)
        return self.tally
