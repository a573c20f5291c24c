"""A package that hangs while a virtual machine's snapshot is made."""

import pytest
from machines import VM, cache_with_image, monitors_of
from test_packages import index, programs  # noqa: F401
from test_vm import tools_and_index  # noqa: F401

from support import ask, started

pytestmark = pytest.mark.usefixtures("machine")


def test_a_template_that_hangs_in_a_machine_ends_at_the_timeout(request, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CLOCHE_CACHE", cache_with_image(tmp_path_factory.mktemp("cache")))
    request.getfixturevalue("tools_and_index").wheel("alpha", files={"alpha.pth": "import time; time.sleep(1000)\n"})
    with started("batch", "-") as batch:
        failure = ask(batch, {"code": "1", "packages": ["alpha"], "timeout": "21s", **VM})["error"]
        assert (failure["error_type"], "hung for 21 s" in failure["message"]) == ("timeout", True), failure
        assert monitors_of(batch.pid) == []
