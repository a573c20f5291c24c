"""What Cloche learns by running a Python is kept between commands, for as long as it is true."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import support

SYSTEM_PYTHON = "/usr/bin/python3"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLOCHE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "cache/pythons"


def result(code, python=SYSTEM_PYTHON):
    return support.result(code, engine="process", python=str(python))


def keep_answer(cache, python=SYSTEM_PYTHON):
    """The first command may compile the runner, or find files that have only just changed."""
    for _ in range(3):
        result("1", python)
    (entry,) = cache.iterdir()
    return entry


def is_asked_again(entry):
    """Each answer is written to a new file."""
    with entry.open() as old:
        assert result("1") == 1
        return not os.path.samestat(os.fstat(old.fileno()), entry.stat())


def test_a_python_is_asked_once(cache):
    assert not is_asked_again(keep_answer(cache))


@pytest.mark.parametrize(
    "damage", [lambda kept: kept[:20], lambda kept: kept[:-1], lambda kept: kept.replace(b"cpython", b"xpython", 1)]
)
def test_a_damaged_answer_is_not_used(cache, damage):
    entry = keep_answer(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    assert is_asked_again(entry)


def test_an_answer_that_others_could_write_is_not_used(cache):
    entry = keep_answer(cache)
    entry.chmod(0o666)
    assert is_asked_again(entry)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_answer_is_not_used(cache):
    entry = keep_answer(cache)
    os.chown(entry, 54321, 54321)
    assert is_asked_again(entry)


def test_a_site_folder_that_appears_is_seen_and_only_where_it_is_wanted(cache, monkeypatch):
    keep_answer(cache)
    site = Path(subprocess.check_output([SYSTEM_PYTHON, "-c", "import site; print(site.USER_SITE)"], text=True).strip())
    site.mkdir(parents=True)
    code = f"import os; os.path.exists({str(site)!r})"
    assert [result(code), result(code)] == [True, True]
    monkeypatch.setenv("PYTHONNOUSERSITE", "1")
    assert not result(code)


def test_a_link_that_is_changed_leads_to_the_other_python(cache):
    link = Path("python3").absolute()
    link.symlink_to(SYSTEM_PYTHON)
    keep_answer(cache, link)
    link.unlink()
    link.symlink_to(support.LIBEXEC / "cpython/bin/python3")
    assert result("import sys; sys.base_prefix", link) == os.path.realpath(support.LIBEXEC / "cpython")


@pytest.mark.parametrize("name", ["", '-a "$0"'])
def test_a_shim_is_asked_every_time(name):
    shim = Path("python3").absolute()
    shim.write_text(f'#!/bin/bash\necho >> {shim}.asked\nexec {name} {os.path.realpath(sys.executable)} "$@"\n')
    shim.chmod(0o755)
    for _ in range(4):
        support.run("true", language="shell", python=str(shim))
    assert Path("python3.asked").read_text() == "\n" * 4
