"""Review mounts: the code sees an ordinary folder, and the host's changes only by apply()."""

import asyncio
import contextlib
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from reviewing import (
    GIT,
    MOUNT,
    SLOW,
    git,
    kept,
    kinds,
    make_project,
    make_repository,
    on_every_engine,
    on_native_engines,
    refusal,
    tree,
    write,
)

import cloche

pytestmark = pytest.mark.sdk

EDIT = """
import os, pathlib
os.chdir('/project')
pathlib.Path('a.txt').write_text('changed\\n')
os.remove('b.txt')
os.rename('src', 'lib')
pathlib.Path('run.sh').write_bytes(b'\\0\\xff binary')
os.chmod('run.sh', 0o755)
os.symlink('a.txt', 'link')
"""
EDITED = {"a.txt": b"changed\n", "lib/m.py": b"x = 1\n", "run.sh": b"\0\xff binary", "link": "a.txt"}
KINDS = {"a.txt": "changed", "b.txt": "removed", "src/m.py": "removed"} | dict.fromkeys(
    ["lib/m.py", "run.sh", "link"], "added"
)


def sandbox(engine="process", **fields):
    return cloche.Sandbox(engine=engine, **{"allowed_files": [MOUNT]} | SLOW | fields)


@on_every_engine
def test_the_host_changes_only_by_apply(chosen):
    make_project()
    before = tree()
    with sandbox(chosen) as box:
        box.run(EDIT).check()
        assert tree() == before
        assert kinds(box.changes()) == KINDS
        shutil.copytree("project", "patched")
        subprocess.run(["git", "apply"], input=box.diff().encode(), cwd="patched", check=True)
        assert kinds(box.apply()) == KINDS
        assert tree() == tree("patched") == EDITED
        assert os.access("project/run.sh", os.X_OK)
        assert os.access("patched/run.sh", os.X_OK)
        assert not Path("project/src").exists()
        assert box.changes() == []
        box.run(write("/project/a.txt", "again")).check()
        assert kinds(box.apply()) == {"a.txt": "changed"}
    assert Path("project/a.txt").read_text() == "again"
    assert kept() == []


@on_every_engine
def test_discard_starts_over(chosen):
    make_project()
    with sandbox(chosen) as box:
        box.run(EDIT).check()
        assert kinds(box.discard(["b.txt"])) == {"b.txt": "removed"}
        assert box.read_file("/project/b.txt") == b"two\n"
        box.discard()
        seen = box.run("sorted(os.listdir('/project')), open('/project/a.txt').read(), os.listdir('/project/src')")
        assert list(seen.check().result) == [["a.txt", "b.txt", "src"], "one\n", ["m.py"]]
        assert box.changes() == []


@on_every_engine
def test_a_run_leaves_the_id_of_its_changes(chosen):
    make_project()
    fields = {"engine": chosen, "allowed_files": [MOUNT]} | SLOW
    assert cloche.run("open('/project/a.txt').read()", **fields).check().execution.changes is None
    assert kept() == []
    envelope = cloche.run(EDIT + "1 / 0", **fields)
    assert (envelope.error.exception, kept()) == ("ZeroDivisionError", [envelope.execution.changes])


@on_native_engines
def test_git_and_a_venv_work(chosen):
    make_repository()
    line = " ".join(GIT)
    script = f"""set -e; cd /project; python3 -m venv --without-pip .venv; .venv/bin/python -c pass
        git mv src lib; ln -s a.txt link; git add link; {line} commit -qm second; git status --porcelain -uno"""
    with sandbox(chosen) as box:
        if box.exec("command -v git").error:
            script = "set -e; cd /project; python3 -m venv --without-pip .venv; mv src lib; ln -s a.txt link"
        assert box.exec(script).check().stdout == ""
        assert [change for change in box.changes() if change.caution and ".venv" not in change.path] == []
        box.apply()
    assert {"lib/m.py", "link"} <= tree().keys()
    git("fsck")
    if "git mv" in script:
        assert (git("log", "--format=%s"), git("status", "--porcelain", "-uno")) == ("second\nfirst\n", "")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another group")
@on_every_engine
def test_a_file_of_another_group_can_be_changed(chosen):
    make_project()
    for path in "project/a.txt", "project/src", "project/src/m.py":
        os.chown(path, -1, 4321)
    with sandbox(chosen) as box:
        assert box.changes() == []
        box.run("open('/project/a.txt', 'a').write('more')\n" + write("/project/src/n.py", "new")).check()
        assert kinds(box.apply()) == {"a.txt": "changed", "src/n.py": "added"}
    assert (Path("project/a.txt").read_text(), os.stat("project/a.txt").st_gid) == ("one\nmore", 4321)


@on_every_engine
def test_changes_are_held_to_disk(chosen):
    make_project(large="x" * (12 << 20))
    # A virtual machine says again, as it closes, that it could not copy them back.
    with contextlib.suppress(cloche.RunError), sandbox(chosen, disk="8MB") as box:
        assert box.run(write("/project/small", "fits")).success
        assert box.run(
            "with open('/project/more', 'wb') as file:\n for _ in range(200): file.write(bytes(1 << 20))"
        ).error
    assert len(kept()) == 1
    assert sum(path.stat().st_size for path in Path(os.environ["CLOCHE_HOME"]).rglob("more")) < 100 << 20


@pytest.mark.parametrize("edit", ["echo mine > a.txt", "rm a.txt", "echo mine > b.txt", "echo mine > run.sh"])
def test_what_the_user_changed_meanwhile_is_not_overwritten(edit):
    make_project()
    with sandbox() as box:
        box.run(EDIT).check()
        subprocess.run(edit, shell=True, cwd="project", check=True)
        mine = tree()
        assert refusal(box.apply).error_type == "conflict"
        assert tree() == mine
        assert kinds(box.apply(["link"])) == {"link": "added"}


def test_apply_follows_no_link_on_the_host():
    make_project()
    Path("elsewhere").mkdir()
    with sandbox() as box:
        box.run(write("/project/src/new", "x")).check()
        shutil.rmtree("project/src")
        os.symlink("../elsewhere", "project/src")
        assert refusal(box.apply).error_type == "conflict"
    assert tree("elsewhere") == {}


def test_set_id_bits_are_not_applied():
    make_project()
    with sandbox() as box:
        box.exec("cd /project; touch tool; chmod 755 tool; chmod 6755 tool; true").check()
        box.apply()
    assert stat.S_IMODE(os.stat("project/tool").st_mode) == 0o755


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("echo id > .git/hooks/pre-commit", ".git/hooks/pre-commit"),
        ("git config core.fsmonitor id", ".git/config"),
        ("git config alias.x '!id'", ".git/config"),
        ("mkdir .vscode; echo {} > .vscode/tasks.json", ".vscode/tasks.json"),
        ("mkdir -p src/.Claude; echo {} > src/.Claude/settings.json", "src/.Claude/settings.json"),
        ("echo id > .envrc", ".envrc"),
        ("cp .git/HEAD HEAD", "HEAD"),
        ("chmod 666 b.txt", "b.txt"),
        ("mkdir -p $(printf d/%.0s {1..70})", "d/" * 63 + "d"),
        ("ln -s ../outside out", "out"),
        ("ln -s /root/.ssh/id_rsa key", "key"),
    ],
)
def test_a_change_with_a_caution_is_applied_only_by_its_name(line, path):
    make_repository()
    with sandbox() as box:
        box.exec(f"cd /project; echo plain > a.txt; {line}").check()
        assert [change.path for change in box.changes() if change.caution] == [f"/project/{path}"]
        assert [change.path for change in box.apply()] == ["/project/a.txt"]
        assert box.apply(["/project"]) == []
        assert [change.path for change in box.apply([f"/project/{path}"])] == [f"/project/{path}"]
        assert box.changes() == []


def test_what_a_link_of_the_hosts_leads_to_has_its_caution():
    make_repository(**{"scripts/other": "", "bare/HEAD": "ref: refs/heads/main"})
    shutil.rmtree("project/.git/hooks")
    os.symlink("../scripts", "project/.git/hooks")
    os.symlink("src/env", "project/.envrc")
    with sandbox() as box:
        box.exec(
            "cd /project; mkdir bare/hooks; touch .git/hooks/pre-commit bare/hooks/update; echo id > .envrc"
        ).check()
        assert (len(box.changes()), box.apply()) == (3, [])


def test_a_folder_that_has_gained_a_file_is_not_half_replaced():
    make_project()
    with sandbox() as box:
        box.exec("cd /project; rm -r a.txt src; touch src").check()
        Path("project/src/mine").touch()
        before = tree()
        assert (refusal(box.apply).error_type, tree()) == ("conflict", before)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can read what the folder's owner cannot")
def test_root_shows_no_more_than_the_folders_owner_can_read():
    make_project(**{"secret": "s3cret", "closed/inner": "s3cret"})
    for path in "project", "project/a.txt":
        os.chown(path, 1234, 1234)
    os.chmod("project/secret", 0o600)
    os.chmod("project/closed", 0o700)
    with sandbox() as box:
        seen = box.exec("cd /project; cat secret closed/inner b.txt; touch new; mv -f new secret").stdout + box.diff()
        box.discard()
        seen += box.exec("cat /project/secret").stdout
    assert ("two" in seen, "s3cret" in seen) == (True, False)


def test_ordinary_work_with_git_has_no_caution():
    make_repository()
    with sandbox() as box:
        box.exec(
            "cd /project; git config user.name t; git config user.email t@example.com; git checkout -qb fix; echo x > a.txt; git commit -qam x; git tag v1; ln -s /usr/bin/env env"
        ).check()
        assert [change for change in box.changes() if change.caution] == []


@pytest.mark.parametrize("engine_name", ["wasm", "process"])
def test_three_fixes_are_tried_and_one_is_kept(engine_name):
    make_project()
    with sandbox(engine_name) as box:
        box.run(write("/project/shared", "all")).check()
        start = box.snapshot()
        box.run(EDIT).check()
        assert box.restore(start) == []
        del start
        assert kinds(box.changes()) == {"shared": "added"}
        forks = [box.fork() for _ in range(3)]
        for number, fork in enumerate(forks):
            fork.run(write("/project/a.txt", f"fix {number}")).check()
        assert [each.read_file("/project/a.txt") for each in [box, *forks]] == [b"one\n", b"fix 0", b"fix 1", b"fix 2"]
        forks[1].apply()
        forks[0].discard()
        left = [fork.close().execution.changes for fork in forks]
    assert (tree()["a.txt"], tree()["shared"]) == (b"fix 1", b"all")
    assert left[:2] == [None, None]
    assert kept() == [left[2]]


def test_restore_says_that_a_direct_mount_was_not_restored():
    make_project()
    with sandbox(allowed_files=["project::/project:rw"]) as box:
        start = box.snapshot()
        with pytest.warns(UserWarning, match="/project was not restored"):
            assert box.restore(start) == ["/project"]
        assert "no review mount" in refusal(box.changes).message


def test_the_same_with_await():
    async def review():
        async with cloche.AsyncSandbox(allowed_files=[MOUNT]) as box:
            (await box.run(EDIT)).check()
            assert kinds(await box.changes()) == KINDS
            assert "+changed" in await box.diff("a.txt")
            await box.discard("link")
            await box.apply()

    make_project()
    asyncio.run(review())
    assert tree().keys() == EDITED.keys() - {"link"}


def test_a_path_with_no_change_is_named():
    make_project()
    with sandbox("wasm") as box:
        error = refusal(box.apply, ["a.text"])
    assert (error.error_type, error.message) == ("not_found", "there is no change at a.text")


@on_every_engine
def test_links_in_a_direct_mount_stay_inside_it_or_the_system(chosen):
    make_project()
    code = """
import os
def link(target, name):
    try: os.symlink(target, '/project/' + name)
    except OSError: pass
link('a.txt', 'near'); link('../a.txt', 'src/up'); link('/usr/bin/env', 'system')
link('../outside', 'out'); link('/root/.ssh', 'home'); link('src/../../x', 'winding')
try: os.rename('/project/src/up', '/project/moved')
except OSError: pass
"""
    cloche.run(code, engine=chosen, allowed_files=["project::/project:rw"], **SLOW)
    links = {path: text for path, text in tree().items() if isinstance(text, str)}
    assert (links.pop("near"), links.pop("system")) == ("a.txt", "/usr/bin/env")
    assert links in ({"src/up": "../a.txt"}, {})


def test_a_commit_in_a_direct_mount_keeps_the_link_of_a_branch():
    make_repository()
    git("checkout", "-qb", "linked")
    os.symlink("a.txt", "project/link")
    git("add", "link")
    git("commit", "-qm", "link")
    git("checkout", "-q", "main")
    with sandbox(allowed_files=["project::/project:rw"]) as box:
        box.exec(
            f"set -e; cd /project; git checkout -q linked; echo x > a.txt; {' '.join(GIT)} commit -qam x; python3 -m venv --without-pip v; v/bin/python -c pass"
        ).check()
    assert "link\n" in git("ls-tree", "--name-only", "HEAD")
