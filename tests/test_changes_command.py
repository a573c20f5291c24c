"""`cloche changes`, and what `cloche exec` and `cloche run` say of the changes that they leave."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from reviewing import MOUNT, kept, make_project, tree, write

from authority import ask_json, converse, succeed
from support import cloche, on_terminal, run, started

EDIT = "echo changed > a.txt; rm b.txt; echo id > .envrc"


def leave(line=EDIT):
    """Gives the id of what a command has changed in the project."""
    before = set(kept())
    done = cloche("exec", "--", "sh", "-c", line, cwd="project")
    assert done.returncode == 0, done.stderr
    (made,) = set(kept()) - before
    assert f"cloche changes show {made[:12]}" in done.stderr.decode()
    return made


@pytest.fixture(autouse=True)
def project(each_user):
    make_project()
    owner = os.stat(".")
    for path in [Path("project"), *Path("project").rglob("*")]:
        os.chown(path, owner.st_uid, owner.st_gid)


def test_exec_keeps_changes_until_they_are_applied():
    before = tree()
    made = leave()
    assert tree() == before
    assert [(each["id"], each["count"]) for each in ask_json("changes")] == [(made, 3)]
    assert "-one\n+changed\n" in succeed("changes", "show")
    assert b".envrc  (caution: " in cloche("changes", "apply").stderr
    assert tree() == {"a.txt": b"changed\n", "src/m.py": b"x = 1\n"}
    succeed("changes", "apply", made[:8], ".envrc")
    assert (tree()[".envrc"], kept()) == (b"id\n", [])
    assert b"no changes of yours" in cloche("changes", "apply").stderr


def test_a_command_that_changes_nothing_leaves_nothing():
    done = cloche("exec", "--", "sh", "-c", "touch a.txt; echo x > gone; rm gone", cwd="project")
    assert (done.returncode, done.stderr, kept()) == (0, b"", [])


def test_a_large_folder_does_not_crowd_the_summary():
    line = "mkdir .venv; touch $(seq -f .venv/%g 600) .venv/.envrc; rm src/m.py"
    said = cloche("exec", "--", "sh", "-c", line, cwd="project").stderr.decode().splitlines()
    assert [line.partition("  (")[0] for line in said[1:-1]] == [
        "  added    .venv/.envrc",
        "  600      in .venv/",
        "  removed  src/m.py",
    ]


def test_the_latest_is_taken_and_earlier_ones_stay():
    first = leave("echo first > a.txt")
    leave("echo second > b.txt")
    succeed("changes", "apply")
    assert (tree()["a.txt"], tree()["b.txt"], kept()) == (b"one\n", b"second\n", [first])
    succeed("changes", "discard")
    assert (tree()["a.txt"], kept()) == (b"one\n", [])


def test_a_conflict_is_discarded_and_the_rest_applied():
    leave()
    Path("project/a.txt").write_text("mine")
    refused = cloche("changes", "apply")
    assert (refused.returncode != 0, b"a.txt changed on the host too" in refused.stderr, "b.txt" in tree()) == (
        True,
        True,
        True,
    )
    succeed("changes", "discard", "a.txt", ".envrc")
    succeed("changes", "apply")
    assert (tree(), kept()) == ({"a.txt": b"mine", "src/m.py": b"x = 1\n"}, [])


def test_changes_to_a_folder_that_has_gone_can_be_discarded():
    made = leave()
    shutil.rmtree("project")
    assert "has gone" in succeed("changes")
    succeed("changes", "discard", made)
    assert kept() == []


@pytest.mark.parametrize(
    ("answers", "text", "count"), [(["s", "a"], b"changed\n", 0), (["d"], b"one\n", 0), (["what", ""], b"one\n", 1)]
)
def test_on_a_terminal_exec_asks(answers, text, count):
    status, shown = converse(["exec", "--", "sh", "-c", "echo changed > a.txt; exit 3"], answers, cwd="project")
    assert (status, tree()["a.txt"], len(kept())) == (3, text, count)
    assert "  changed  a.txt\n" in shown
    assert ("+changed" in shown) == ("s" in answers)


def test_names_and_contents_stay_text_on_a_terminal():
    leave(r"printf 'x\rhidden\033[2J\n' > \"$(printf 'n\033]0;t\007\nfake')\"".replace('\\"', '"'))
    shown = on_terminal("changes", "show").replace("\r\n", "\n")
    assert "hidden" in shown
    assert not {"\x1b", "\x07", "\r"} & set(shown)
    assert "\nfake" not in shown


def test_run_says_what_it_has_left():
    done = cloche("run", "--mount", MOUNT, "-c", write("/project/a.txt", "changed"))
    assert b"1 change to " in done.stderr
    made = run(write("/project/b.txt", "x"), allowed_files=[MOUNT])["execution"]["changes"]
    assert [change["path"] for change in ask_json("changes", "show", made)["changes"]] == ["/project/b.txt"]


def test_an_apply_that_is_killed_leaves_each_file_old_or_new_and_can_be_finished():
    names = [f"f{number:04}" for number in range(1500)]
    for name in names:
        Path("project", name).write_bytes(b"o" * 20000)
        shutil.chown(Path("project", name), os.stat(".").st_uid, os.stat(".").st_gid)
    leave("for name in f*; do printf %020000d 0 > $name; done")
    for watched in names[10], names[700]:
        with started("changes", "apply", stderr=subprocess.DEVNULL) as applying:
            while applying.poll() is None and Path("project", watched).read_bytes()[:1] == b"o":
                pass
        assert {Path("project", name).read_bytes() for name in names} <= {b"o" * 20000, b"0" * 20000}
    if kept():
        succeed("changes", "apply")
    assert {text for name, text in tree().items() if name not in ("a.txt", "b.txt", "src/m.py")} == {b"0" * 20000}
    assert len(tree()) == len(names) + 3
