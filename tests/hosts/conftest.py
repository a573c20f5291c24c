import contextlib
import shutil
from pathlib import Path

import pytest
from emulator import booted
from machines import CACHE
from systems import AARCH64, system
from unpacked import aarch64_system

from src.engine.vm.builder import debian
from support import LIBEXEC, ROOT


def share_packages(shared, build):
    shutil.copy(next(build.glob("dist/*.tar.gz")), shared / "cloche.tar.gz")
    for path in *build.glob("dist/*.whl"), *build.glob("dist/*.tgz"), ROOT / "Containerfile":
        shutil.copy(path, shared)
    for name in "agent.py", "programs.py":
        shutil.copy(Path(__file__).with_name(name), shared)


def share_image(shared):
    """The vm engine's image is the tests' own."""
    stamp = (LIBEXEC / "vm/stamp").read_text().strip()
    shutil.copytree(CACHE / "vm/v1/images" / stamp, shared / "vm/images" / stamp)


def share_parts_of_image(shared):
    """For the other processor, the host builds its image itself."""
    moment, pins = debian.read_lock(ROOT / "src/engine/vm/builder/aarch64.lock")
    (shared / "vm/debian").mkdir(parents=True)
    for pin in pins:
        debian.fetch(pin, moment, shared / "vm/debian", shared)


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """Boots a host, and installs the archive that `make dist` has packed."""

    @contextlib.contextmanager
    def started(name, kernel_words=""):
        shared, is_arm = tmp_path_factory.mktemp("shared"), name == AARCH64
        share_packages(shared, ROOT / ("build/aarch64" if is_arm else "build"))
        (share_parts_of_image if is_arm else share_image)(shared)
        for path in [shared, *shared.rglob("*")]:
            path.chmod(0o755)
        disk, processor = (aarch64_system(), "aarch64") if is_arm else (system(name), "x86_64")
        with booted(disk, shared, tmp_path_factory.mktemp("host") / "console", kernel_words, processor) as host:
            host.run("mkdir -p /usr/local; tar -xf /shared/cloche.tar.gz -C /usr/local --strip-components=1", "root")
            host.run("mkdir -p .cache/cloche/vm; cp -r /shared/vm .cache/cloche/vm/v1")
            host.run("cloche vm build" if is_arm else "true")
            yield host
        shutil.rmtree(shared)

    return started


@pytest.fixture(scope="module")
def host(request, start):
    with start(request.param) as running:
        yield running
