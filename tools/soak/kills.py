"""The killing of a supervisor's helpers, and the record of it by which failures are explained."""

import math
import random
import threading
import time
from dataclasses import dataclass

from tools.soak import processes

HELPERS = ("worker", "worker", "compiler", "nursery")
# A nursery's sandboxes die some time after it does.
AFTERMATH = 1.0


@dataclass
class Kill:
    victim: str
    """A helper, or `supervisor`. A `nursery` may be any process beneath one: a template, a holder or a guest."""
    start: float
    end: float = math.inf
    has_explained: bool = False


class Kills:
    def __init__(self) -> None:
        self.made: list[Kill] = []
        self.lock = threading.Lock()

    def make(self, victim: str, process: processes.Process) -> None:
        kill = Kill(victim, time.monotonic())
        with self.lock:
            self.made.append(kill)
        if process.kill():
            kill.end = time.monotonic() + (AFTERMATH if victim == "nursery" else 0)
        else:
            with self.lock:
                self.made.remove(kill)

    def make_among_helpers(self, supervisor: int, chance: random.Random) -> None:
        victim = chance.choice(HELPERS)
        found = [child for child in processes.children(supervisor) if child.name == f"cloche-{victim}"]
        found += [below for helper in found for below in processes.descendants(helper.pid)]
        if found:
            self.make(victim, random.choice(found))

    def explain(self, victims: set[str], sent: float, answered: float) -> bool:
        """A worker holds one run at a time, so its death explains one. One that died idle explains none."""
        with self.lock:
            for kill in self.made:
                if kill.victim in victims and kill.start <= answered and sent <= kill.end and not kill.has_explained:
                    kill.has_explained = kill.victim == "worker"
                    return True
        return False
