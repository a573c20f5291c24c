import contextlib
import shutil
from pathlib import Path

import pytest
from emulator import booted
from machines import CACHE
from systems import SUITES, system

from support import LIBEXEC, ROOT


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """Boots a host, and installs the archive that `make dist` has packed. The vm engine's image is the tests' own."""
    shared = tmp_path_factory.mktemp("shared")
    stamp = (LIBEXEC / "vm/stamp").read_text().strip()
    shutil.copy(Path(__file__).with_name("agent.py"), shared)
    shutil.copy(next(ROOT.glob("build/dist/*.tar.gz")), shared / "cloche.tar.gz")
    shutil.copytree(CACHE / "vm/v1/images" / stamp, shared / "images" / stamp)
    for path in [shared, *shared.rglob("*")]:
        path.chmod(0o755)

    @contextlib.contextmanager
    def started(name, kernel_words=""):
        with booted(system(name), shared, tmp_path_factory.mktemp("host") / "console", kernel_words) as host:
            host.run("tar -xf /shared/cloche.tar.gz -C /usr/local --strip-components=1", "root")
            host.run("mkdir -p .cache/cloche/vm/v1; cp -r /shared/images .cache/cloche/vm/v1")
            yield host

    return started


@pytest.fixture(scope="module", params=SUITES)
def host(request, start):
    with start(request.param) as running:
        yield running
