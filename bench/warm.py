"""The section for `cloche run --warm`. Each command finds the same Python, with the same pandas, on PATH."""

import os
import subprocess
import tempfile
from pathlib import Path

from bench import programs
from bench.measure import CLOCHE, Command, as_command, compare, whole
from bench.peers import Peers

# The first run starts the resident, and the second has it prepare spare sandboxes.
WARMING_RUNS = 3


def warm(found: Peers) -> None:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "groupby.py")
        script.write_text(programs.groupby(0))
        env: Command = ["env", f"PATH={Path(found.data_python).parent}:{os.environ['PATH']}"]
        warmed: Command = [*env, CLOCHE, "run", "--warm", script]
        wanted = programs.GROUPBY_PRINTS
        try:
            whole([warmed] * WARMING_RUNS, wanted)
            compare(
                "A pandas script, as a whole command",
                [
                    ("`cloche run --warm`", 200, as_command(warmed, wanted)),
                    ("`cloche run`", 20, as_command([*env, CLOCHE, "run", script], wanted)),
                    ("`python3`", 20, as_command([*env, "python3", script], wanted)),
                ],
            )
        finally:
            subprocess.run([CLOCHE, "warm", "--stop"], check=True)


SECTIONS = (warm,)
