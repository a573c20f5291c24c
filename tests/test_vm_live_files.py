"""A live machine's file operations. test_live_files.py has the details, on the other engines."""

import os
from pathlib import Path

import pytest
from machines import VM

import cloche
from support import PATIENCE

pytestmark = pytest.mark.usefixtures("machine")


def test_files_stream_move_and_are_watched_and_a_mount_follows():
    os.mkdir("work")
    data = os.urandom(1 << 20) * 2 + b"end"
    with cloche.Sandbox(allowed_files=["work:rw"], disk="8MB", **VM) as box, box.watch("/tmp") as watch:
        box.write_file("/tmp/d/a", [data])
        assert watch.read(timeout=PATIENCE) == {"kind": "created", "path": "/tmp/d"}
        assert (b"".join(box.read_chunks("/tmp/d/a")) == data) is True
        box.move("/tmp/d", "work/")
        assert (Path("work/d/a").read_bytes() == data) is True
        with pytest.raises(OSError, match="No space"):
            box.write_file("work/d/a", [data] * 6)
        box.make_folder("work/e")
        assert (box.stat("work/d/a").size, box.list_files("/tmp")) == (len(data), [])
        box.remove("work/d")
        assert os.listdir("work") == ["e"]
