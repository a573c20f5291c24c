"""Computing, beside what a user has without Cloche: the system's python3, and Node."""

import json
import re
import statistics
import subprocess
import tomllib
from pathlib import Path

from bench.measure import CLOCHE, SYSTEM_PYTHON, Command, row, table, whole
from bench.peers import Peers

PROGRAMS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
TURNS = 2
# language: its plain interpreter's name and command, and the part of the work that is timed on wasm
LANGUAGES: dict[str, tuple[str, Command, int]] = {
    "Python": ("python3", [SYSTEM_PYTHON, "-c"], 5),
    "JavaScript": ("Node", ["node", "-e"], 50),
}


def sized(code: str, size: int) -> str:
    return re.sub(r"\bN\b", str(size), code)


def printed_by(command: Command) -> str:
    return subprocess.check_output(list(map(str, command)), text=True).strip()


def on_wasm(language: str, code: str, wanted: str) -> float:
    envelope = json.loads(printed_by([CLOCHE, "run", "--json", "--engine", "wasm", "--lang", language, "-c", code]))
    if envelope["stdout"].strip() != wanted:
        raise RuntimeError(f"wasm printed {envelope['stdout']!r}, not {wanted!r}")
    return float(envelope["execution"]["duration_ms"])


def measure(language: str, code: str, size: int) -> list[float]:
    """The best times of the plain interpreter, of `auto` and of `wasm`."""
    _, plain, part = LANGUAGES[language]
    small = max(1, size // part)
    full, short = sized(code, size), sized(code, small)
    wanted, wanted_short = printed_by([*plain, full]), printed_by([*plain, short])
    commands: list[Command] = [[*plain, full], [CLOCHE, "run", "--lang", language, "-c", full]]
    turns = [[*whole(commands, wanted), on_wasm(language, short, wanted_short) * size / small] for _ in range(TURNS)]
    return [min(times) for times in zip(*turns, strict=True)]


def compute(_: Peers) -> None:
    for index, (language, (peer, _plain, _part)) in enumerate(LANGUAGES.items()):
        header = [f"{peer}, ms", "`auto`, ms", f"`auto` ÷ {peer}", f"`wasm` ÷ {peer}"]
        table(f"Computing in {language}", "work", *header)
        ratios = []
        for name, program in PROGRAMS.items():
            plain, auto, wasm = measure(language, program[language.lower()], program["sizes"][index])
            ratios.append((auto / plain, wasm / plain))
            row(name, plain, auto, *ratios[-1])
        row("geometric mean", "", "", *map(statistics.geometric_mean, zip(*ratios, strict=True)))


SECTIONS = [compute]
