"""`cloche sandbox`: listing, removing, and moving a persistent sandbox as an archive, which may be hostile."""

import hashlib
import json
import os
import shutil
import stat
import struct
from pathlib import Path

import pytest
from reviewing import MOUNT, kept, kinds, make_project, tree, write

import cloche as sdk
from authority import ask_json, succeed
from support import ROOT, cloche

FILE, FOLDER, LINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777
WORK = """
import os
os.makedirs('deep/er'); os.symlink('../note', 'deep/link')
os.remove('/project/b.txt'); os.rename('/project/src', '/project/lib')
"""


def counted(data):
    return struct.pack("<Q", len(data)) + data


def archive(*entries, **settings):
    head = {
        "settings": {"language": "python", "engine": "wasm"} | settings,
        "folders": [{"review": False, "guest": "/sandbox"}],
    }
    body = b"cloche-sandbox 1\n" + counted(json.dumps(head).encode())
    for mode, path, data in entries:
        body += struct.pack("<4Q", 0, mode, 0, len(data)) + counted(path) + counted(b"none") + data
    body += b"\xff" * 8
    return body + hashlib.sha256(body).hexdigest().encode()


def refusal_of(data, *flags):
    done = cloche("sandbox", "import", "-", *flags, stdin=data)
    assert (done.returncode != 0, done.stdout, kept()) == (True, b"", [])
    return done.stderr.decode()


@pytest.fixture
def exported(request, monkeypatch, tmp_path_factory):
    """An archive, and then a home that has never seen its sandbox."""
    make_project()
    with sdk.Sandbox(
        engine=getattr(request, "param", "wasm"),
        persist=True,
        allowed_files=[MOUNT],
        ram="300MB",
        env_variables={"KEY": "s3cret"},
    ) as box:
        box.run(write("note", "kept") + write("/project/a.txt", "changed") + WORK).check()
        assert b"still open" in cloche("sandbox", "export", box.id, "work.cloche").stderr
        assert not Path("work.cloche").exists()
    succeed("sandbox", "export", box.id[:8], "work.cloche")
    monkeypatch.setenv("CLOCHE_HOME", str(tmp_path_factory.mktemp("other")))
    shutil.move("project", "there")
    return Path("work.cloche").read_bytes()


@pytest.mark.plain
@pytest.mark.parametrize("exported", ["wasm", "process"], indirect=True)
def test_it_goes_on_elsewhere(exported):
    assert b"s3cret" not in exported
    done = cloche("sandbox", "import", "work.cloche", "--mount", "there::/project:review")
    assert b'lacks: "ram":"300MB"' in done.stderr
    with sdk.attach(done.stdout.decode().strip()) as box:
        assert (box.resumed, box.read_file("deep/link"), box.stat("deep/er")["type"]) == ("files", b"kept", "folder")
        box.run(write("note", "more") + write("deep/er/new", "x")).check()
        assert kinds(box.apply()) == {
            "a.txt": "changed",
            "b.txt": "removed",
            "src/m.py": "removed",
            "lib/m.py": "added",
        }
    assert tree("there") == {"a.txt": b"changed", "lib/m.py": b"x = 1\n"}


@pytest.mark.plain
def test_its_changes_need_the_folder_that_they_were_made_to(exported):
    assert "--mount FOLDER::/project:review" in refusal_of(exported)
    assert "no review mount" in refusal_of(exported, "--mount", "there::/project:rw")
    Path("there/src/mine").touch()
    assert "that it never saw" in refusal_of(exported, "--mount", "there::/project:review")
    Path("there/a.txt").write_text("another")
    assert "a.txt is not as it was" in refusal_of(exported, "--mount", "there::/project:review")


@pytest.mark.parametrize(
    "entries",
    [
        [(FILE, b"../../../../escaped", b"x")],
        [(FILE, b"/escaped", b"x")],
        [(FILE, b"a\0b", b"x")],
        [(LINK, b"out", b"OUTSIDE"), (FILE, b"out/escaped", b"x")],
        [(LINK, b"out", b"OUTSIDE"), (FOLDER, b"out/escaped", b"")],
        [(stat.S_IFCHR | 0o666, b"device", b"")],
        [(FILE | stat.S_ISUID, b"tool", b"x")],
        [(FOLDER, b"d/" * depth + b"d", b"") for depth in range(100)],
    ],
)
def test_a_hostile_entry_is_refused(entries, tmp_path):
    refusal_of(archive(*((mode, path, data.replace(b"OUTSIDE", bytes(tmp_path))) for mode, path, data in entries)))
    assert not [*tmp_path.rglob("escaped"), *Path(os.environ["CLOCHE_HOME"]).rglob("escaped")]


def test_an_archive_grants_nothing():
    Path("private").mkdir()
    settings = {
        "allowed_files": [os.path.abspath("private") + ":rw"],
        "allowed_hosts": ["example.com"],
        "allow_weaker": True,
        "ram": "64GB",
    }
    made = ask_json("sandbox", "import", "-", stdin=archive((FILE, b"note", b"x"), **settings))["sandbox_id"]
    stored = json.loads(Path(os.environ["CLOCHE_HOME"], "workspaces", made, "sandbox.json").read_text())
    assert stored["settings"] == {"language": "python", "engine": "wasm", "persist": True}


def test_damage_and_size_are_named():
    whole = archive((FILE, b"note", b"x" * (2 << 20)))
    assert "cut short" in refusal_of(whole[:100000])
    assert "digest does not hold" in refusal_of(whole.replace(b"xx", b"xy", 1))
    assert "later version" in refusal_of(whole.replace(b"sandbox 1", b"sandbox 2", 1))
    assert "not an archive" in refusal_of(b"")
    assert "--disk" in refusal_of(whole, "--disk", "1MB")


def test_list_and_remove():
    made = succeed("sandbox", "import", "-", stdin=archive((FILE, b"note", b"x"))).strip()
    assert [(each["sandbox_id"], each["state"], each["engine"]) for each in ask_json("sandbox", "list")] == [
        (made, "paused", "wasm")
    ]
    assert made in succeed("sandbox", "list")
    succeed("sandbox", "remove", made[:6])
    assert kept() == []


@pytest.mark.plain
def test_the_sample_of_an_archive_opens():
    make_project()
    made = succeed("sandbox", "import", ROOT / "tests/formats/sandbox_v1.cloche", "--mount", MOUNT).strip()
    with sdk.attach(made) as box:
        assert (box.read_file("deep/link"), box.read_file("/project/a.txt")) == (b"kept", b"changed")
