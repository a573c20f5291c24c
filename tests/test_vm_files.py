"""Returned files and writable mounts, in a virtual machine."""

from pathlib import Path

import pytest
from machines import VM

import cloche as sdk
from support import run

pytestmark = pytest.mark.usefixtures("machine")


def test_files_come_back_and_a_mount_may_be_rewritten():
    Path("work").mkdir()
    Path("work/rows").write_text("a" * 3_000_000)
    code = "rows = open('work/rows').read(); open('work/rows', 'w').write(rows.upper()); open('/mnt/data/a', 'w').write('1')"
    envelope = run(code, allowed_files=["work:rw"], disk="1MB", files={"given": "x"}, **VM)
    assert (envelope["error"], envelope["files"]) == (None, {"a": "1"})
    assert (Path("work/rows").read_text() == "A" * 3_000_000) is True


def test_write_file_reaches_the_host_at_once_and_a_limit_says_what_has_not():
    Path("work").mkdir()
    with sdk.Sandbox(allowed_files=["work:rw"], disk="1MB", **VM) as box:
        box.write_file("work/a", "at once")
        with pytest.raises(OSError, match="No space"):
            box.write_file("work/a", bytes(2_000_000))
        failure = box.run("open('work/a', 'w').write('later')\nwhile True: pass", timeout="1s").error
    assert failure.message.endswith("has not been copied back")
    assert Path("work/a").read_text() == "at once"


def test_holes_and_second_names_give_no_room():
    Path("work").mkdir()
    Path("elsewhere").write_text("a" * 3_000_000)
    Path("work/linked").hardlink_to("elsewhere")
    with open("work/sparse", "wb") as file:
        file.truncate(3_000_000)
    code = "for name in 'linked', 'sparse': open(f'work/{name}', 'w').write('b' * 2_000_000)"
    assert "nothing was copied back" in run(code, allowed_files=["work:rw"], disk="1MB", **VM)["error"]["message"]
    assert Path("work/sparse").stat().st_size == 3_000_000
