"""`make guards` takes minutes, so this keeps its table from falling behind the code."""

import re
import tomllib

from support import ROOT


def test_each_guard_can_be_taken_away_and_names_a_test():
    faults = []
    guards = tomllib.loads((ROOT / "tests/guards.toml").read_text())
    assert len(guards) > 40
    for name, guard in guards.items():
        file, _, test = guard["test"].partition("::")
        if (ROOT / guard["file"]).read_text().count(guard["text"]) != 1 or guard["text"] == guard["without"]:
            faults.append(f"{name}: {guard['file']} must have its text exactly once")
        if not re.search(rf"^(def |TEST\(){test}\b", (ROOT / "tests" / file).read_text(), re.MULTILINE):
            faults.append(f"{name}: there is no {guard['test']}")
    assert faults == []
