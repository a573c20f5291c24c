"""JavaScript on the process engine, beside the same Deno with no sandbox."""

import os
import tempfile

from bench.measure import CLOCHE, Command, as_command, compare, in_cloche
from bench.peers import Peers
from tools.cache import ROOT

DENO = ROOT / "build/libexec/cloche/deno/deno"
CODE = "console.log(1+1)"


def deno(_: Peers) -> None:
    """After a second idle, Cloche's sandbox is a spare."""
    ours = in_cloche([{"code": CODE, "language": "js", "engine": "process"}], None)
    commands: dict[str, Command] = {
        "`cloche run`, the whole command": [CLOCHE, "run", "--engine", "process", "--lang", "js", "-c", CODE],
        "`deno eval`": [DENO, "eval", CODE],
        "`node -e`": ["node", "-e", CODE],
    }
    others = [(name, 100, as_command(command, "2")) for name, command in commands.items()]
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(DENO_DIR=cache, DENO_NO_UPDATE_CHECK="1", NO_COLOR="1")
        compare(f"The process engine, `{CODE}`", [("Cloche", 1000, ours), *others])


SECTIONS = [deno]
