"""What is run. Each case carries a tag of its own, so that an answer to another cannot pass for its."""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

POLICY = """
env_variables = ["WHO={who}"]
tools.echo = {{ command = ["cat"], effect = "read" }}
tools.stall = {{ command = ["sleep", "60"], effect = "read" }}
"""
# A sandbox that was used before would still have the mark.
FRESH_JS = "if (globalThis.mark) throw 'used'; globalThis.mark = 1; "
FRESH_PYTHON = "import cloche, os; assert not hasattr(os, 'mark'); os.mark = 1; "


@dataclass(frozen=True)
class Call:
    request: Json
    wanted: Json
    """By the path of a member of the envelope, its value, or a tuple of those that will do."""
    route: str = "runs"
    """In a live sandbox. For "processes", what is wanted is of the process's description."""


@dataclass(frozen=True)
class Case:
    kind: str
    calls: list[Call]
    """One, except in a live sandbox."""
    live: Json | None = None
    """The settings of the sandbox, if the calls are made in one. It is closed once the last has printed."""

    @property
    def helpers(self) -> set[str]:
        """Those whose death can fail it."""
        fields = self.live or self.calls[0].request
        if fields["engine"] == "process":
            return {"nursery"}
        return {"worker", "compiler"} if fields["language"] == "ts" else {"worker"}


def returns(result: object, stdout: str = "", **more: object) -> Json:
    return {"success": True, "error": None, "result": result, "stdout": stdout, "stderr": "", "files": {}, **more}


def fails(error_type: str, stdout: str | tuple[str, ...] = "", **error: object) -> Json:
    members = {f"error.{name}": value for name, value in error.items()}
    return {"success": False, "result": None, "error.error_type": error_type, "stdout": stdout, **members}


def call(tag: str, code: str, wanted: Json, teardown: str = "verified", **fields: object) -> Call:
    return Call({"id": tag, "code": code, **fields}, {"id": tag, "execution.teardown": teardown, **wanted})


Maker = Callable[[str, int, str], tuple[str, Json, Json]]
"""From a tag, a number and the token's name, to the code, what is wanted, and the request's other fields."""

PYTHON: dict[str, Maker] = {
    "value": lambda tag, n, who: (
        f"{FRESH_PYTHON}print('{tag}'); [cloche.input * {n}, os.environ['WHO']]",
        returns([(n + 1) * n, who], f"{tag}\n"),
        {"input": n + 1},
    ),
    "raise": lambda tag, n, _: (
        "\n" * (n % 9) + f"raise ValueError('{tag}')",
        fails("task_error", message=tag, line=n % 9 + 1),
        {},
    ),
    "syntax": lambda _, n, __: ("\n" * (n % 9) + "def (:", fails("syntax_error", line=n % 9 + 1), {}),
    "files": lambda tag, n, _: (
        "import os; seen = sorted(os.listdir()); os.mkdir('output'); os.mkdir('/tmp/a')\n"
        "with open('output/b', 'w') as out: out.write(open('a').read() * 2)\nseen",
        returns(["a", "main.py"], files={"b": tag * 2}),
        {"files": {"a": tag}},
    ),
    "tool": lambda tag, n, _: (f"call_tool('echo', a='{tag}', b={n})", returns({"a": tag, "b": n}), {}),
    "memory": lambda tag, *_: (
        f"print('{tag}')\na = []\nwhile True: a.append(b'x' * 10**6)",
        fails("memory_limit", f"{tag}\n"),
        {"ram": "8MB"},
    ),
    # On a busy machine the time can be up before the first line has run.
    "timeout": lambda tag, n, _: (
        f"print('{tag}', end=''); import time; time.sleep(60)",
        fails("timeout", ("", tag)),
        {"timeout": f"{n % 20 + 1}ms", "cpu": "10s"},
    ),
    "stalled tool": lambda _, n, __: (
        "call_tool('stall')",
        fails("timeout"),
        {"timeout": f"{n % 20 + 1}ms", "cpu": "10s"},
    ),
}
JAVASCRIPT: dict[str, Maker] = {
    "value": lambda tag, n, who: (
        f"{FRESH_JS}console.log('{tag}'); [cloche.input * {n}, process.env.WHO]",
        returns([(n + 1) * n, who], f"{tag}\n"),
        {"input": n + 1},
    ),
    "throw": lambda tag, n, _: (
        "\n" * (n % 9) + f"throw new Error('{tag}')",
        fails("task_error", message=tag, line=n % 9 + 1),
        {},
    ),
    "exit": lambda tag, n, _: (
        f"console.log('{tag}'); process.exit({n % 99 + 1})",
        fails("task_error", f"{tag}\n") | {"execution.exit_code": n % 99 + 1},
        {},
    ),
    "denied": lambda tag, *_: (f"console.log('{tag}'); await callTool('none', {{}})", fails("denied", f"{tag}\n"), {}),
    "tool": lambda tag, n, _: (
        f"await Promise.all([callTool('echo', {{ a: '{tag}' }}), callTool('echo', {{ a: {n} }})])",
        returns([{"a": tag}, {"a": n}]),
        {},
    ),
    "fuel": lambda tag, *_: (f"console.log('{tag}'); for (;;);", fails("fuel_exhausted", f"{tag}\n"), {"compute": 1e6}),
    "cpu": lambda tag, *_: (f"console.log('{tag}'); for (;;);", fails("cpu_limit", ("", f"{tag}\n")), {"cpu": "3ms"}),
    "output": lambda tag, n, _: (
        f"console.log('x'.repeat({n % 9999 + 999})); '{tag}'",
        {"success": True, "result": tag, "truncated": {"stdout": n % 9999 + 1000, "stderr": 0}},
        {"max_output": 100},
    ),
}
TYPESCRIPT: dict[str, Maker] = {
    "value": lambda tag, n, _: (f"const a: [string, number] = ['{tag}', {n}]; a", returns([tag, n]), {}),
}
SHELL: dict[str, Maker] = {
    "value": lambda tag, n, who: (f"echo {tag} $(({n} + 1)) $WHO | cat", returns(None, f"{tag} {n + 1} {who}\n"), {}),
}
MAKERS = {"py": PYTHON, "js": JAVASCRIPT, "ts": TYPESCRIPT, "sh": SHELL}

WEIGHTS = {
    "wasm js value": 7000,
    "wasm js throw": 300,
    "wasm js exit": 300,
    "wasm js denied": 150,
    "wasm js output": 300,
    "wasm js fuel": 250,
    "wasm js cpu": 10,
    "wasm js tool": 10,
    "wasm py value": 1400,
    "wasm py raise": 50,
    "wasm py syntax": 30,
    "wasm py files": 50,
    "wasm py tool": 10,
    "wasm py memory": 10,
    "wasm py timeout": 10,
    "wasm py stalled tool": 10,
    "wasm ts value": 70,
    "process py value": 10,
    "process py raise": 2,
    "process py files": 2,
    "process py tool": 2,
    "process py memory": 1,
    "process py timeout": 2,
    "process py stalled tool": 2,
    "process sh value": 2,
}
LIVE_WEIGHTS = {"wasm py live": 20, "process py live": 10, "process py spawning": 4}


def live(kind: str, settings: Json, tag: str, n: int) -> Case:
    """The second call's time may be up before its code has started."""
    calls = [
        call(f"{tag}a", f"import time; a = '{tag}'", returns(None), "pending"),
        call(f"{tag}b", "time.sleep(60)", fails("timeout"), "pending", timeout=f"{n % 9 + 1}ms", cpu="10s"),
        call(f"{tag}c", "a", returns(tag), "pending"),
        Call(
            {"id": f"{tag}d", "code": "print(a, end='', flush=True); time.sleep(60)"},
            {"id": f"{tag}d", **fails("cancelled", tag)},
        ),
    ]
    return Case(kind, calls, settings)


def with_processes(case: Case, tag: str, n: int) -> Case:
    """Two processes, one on a terminal and one with a daemon, are still running when the sandbox is closed."""
    running = {"running": True}
    waiting = f"until [ -s {tag} ]; do sleep 0.01; done; cat {tag}"
    commands = [
        Call({"id": f"{tag}p", "command": f"setsid sleep 600 & printf {tag} > {tag}; sleep 600"}, running, "processes"),
        Call({"id": f"{tag}q", "command": ["cat"], "pty": True}, running, "processes"),
        Call({"id": f"{tag}r", "command": waiting}, {"id": f"{tag}r", **returns(None, tag)}, "exec"),
        Call({"id": f"{tag}s", "command": "sleep 60", "timeout": f"{n % 9 + 1}ms"}, fails("timeout"), "exec"),
    ]
    return Case(case.kind, commands + case.calls, case.live)


def make(kind: str, tag: str, n: int, who: str) -> Case:
    engine, language, name = kind.split(" ", 2)
    if name in ("live", "spawning"):
        case = live(kind, {"engine": engine, "language": language}, tag, n)
        return case if name == "live" else with_processes(case, tag, n)
    code, wanted, fields = MAKERS[language][name](tag, n, who)
    return Case(kind, [call(tag, code, wanted, engine=engine, language=language, **fields)])


def warm_up(who: str) -> Iterator[Case]:
    """What starts each of a token's helpers. A template keeps spares once it has been used twice."""
    kinds = ["process py live", "process py value", "process sh value", "wasm py live", "wasm ts value"]
    for number, kind in enumerate(kinds * 2):
        yield make(kind, f"{who}-warm-{number}", number, who)


def draw(seed: str, who: str, with_live: bool) -> Iterator[Case]:
    """Every kind once, and then each by its weight, without end."""
    weights = WEIGHTS | LIVE_WEIGHTS if with_live else WEIGHTS
    chance = random.Random(f"{seed} {who}")
    drawn = (chance.choices([*weights], [*weights.values()], k=1000) for _ in itertools.count())
    for number, kind in enumerate(itertools.chain(weights, itertools.chain.from_iterable(drawn))):
        yield make(kind, f"{who}-{number}", chance.getrandbits(24), who)
