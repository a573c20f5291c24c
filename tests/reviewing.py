"""What the tests of review mounts and persistent sandboxes share."""

import os
import subprocess
from pathlib import Path

import pytest

import cloche

GIT = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
MOUNT = "project::/project:review"
POLICY = f'persist = true\nallowed_files = ["{MOUNT}"]\ntimeout = "60s"\n'
# A virtual machine may be emulated.
SLOW = {"timeout": "120s", "cpu": "120s", "allow_weaker": True}

on_every_engine = pytest.mark.parametrize("chosen", ["wasm", "process", "vm"], indirect=True)
on_native_engines = pytest.mark.parametrize("chosen", ["process", "vm"], indirect=True)


def git(*words, **options):
    return subprocess.run([*GIT, *words], cwd="project", check=True, capture_output=True, text=True, **options).stdout


def make_project(**files):
    for name, text in ({"a.txt": "one\n", "b.txt": "two\n", "src/m.py": "x = 1\n"} | files).items():
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text(text)


def make_repository(**files):
    make_project(**files)
    git("init", "-q", "-b", "main")
    git("add", "-A")
    git("commit", "-qm", "first")


def tree(top="project"):
    """Each file's bytes and each link's text, apart from git's own."""
    return {
        str(path.relative_to(top)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in Path(top).rglob("*")
        if ".git" not in path.parts and (path.is_symlink() or path.is_file())
    }


def kinds(changes):
    return {change.path.removeprefix("/project/"): change.kind for change in changes if "/.git/" not in change.path}


def kept():
    return sorted(path.name for path in Path(os.environ["CLOCHE_HOME"], "workspaces").glob("*"))


def write(path, text):
    """Python that writes a file."""
    return f"import pathlib; pathlib.Path({path!r}).write_text({text!r})\n"


def refusal(call, *arguments):
    with pytest.raises(cloche.RunError) as caught:
        call(*arguments)
    return caught.value.envelope.error
