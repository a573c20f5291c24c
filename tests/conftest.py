import contextlib
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("serving", "support")

import machines  # noqa: E402

import support  # noqa: E402
from assistants import WASM, over_http, over_stdio  # noqa: E402
from serving import serving  # noqa: E402
from sites import Site  # noqa: E402

# A test that is marked `engines` runs on each of these or, if the nearest such mark names some, on those.
ENGINES = ["wasm", "process"]
ORDINARY_USER = 54321


def pytest_configure(config):
    # A shell's background job ignores it, and so would every command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "engines(*names): runs on every engine, or on those named")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("engines"):
        metafunc.parametrize("engine", ENGINES, indirect=True)


def pytest_collection_modifyitems(items):
    def applies(item):
        named = [mark.args for mark in item.iter_markers("engines") if mark.args]
        return all(item.callspec.params["engine"] in engines for engines in named)

    items[:] = filter(applies, items)


@pytest.fixture(autouse=True)
def engine(request, monkeypatch):
    name = getattr(request, "param", None)
    monkeypatch.setattr(support.Caller, "engine", name)
    return name


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLOCHE_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("CLOCHE_CACHE", str(tmp_path_factory.getbasetemp() / "no-cache"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.delenv("CLOCHE_LOG", raising=False)
    yield
    # The SDK's runtime has this test's CLOCHE_HOME, and its workers would outlive the test.
    if library := sys.modules.get("cloche._library"):
        library.close()


@pytest.fixture(scope="session")
def installed():
    """The command, copied to where any user can run it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copytree(support.LIBEXEC, f"{folder}/libexec/cloche")
        os.mkdir(f"{folder}/bin")
        yield shutil.copy(support.CLOCHE, f"{folder}/bin")


@pytest.fixture
def ordinary_user(in_own_folder, installed, monkeypatch):
    """Commands run without privilege, on the system's Python, in a folder that is open to them."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        os.mkdir(f"{folder}/work")
        monkeypatch.chdir(f"{folder}/work")
        monkeypatch.setenv("CLOCHE_HOME", f"{folder}/home")
        monkeypatch.setenv("HOME", folder)
        monkeypatch.setenv("PATH", "/usr/bin:/bin")
        monkeypatch.setattr(support.Caller, "program", installed)
        if os.geteuid() == 0:
            os.chown(".", ORDINARY_USER, ORDINARY_USER)
            monkeypatch.setattr(
                support.Caller, "options", {"user": ORDINARY_USER, "group": ORDINARY_USER, "extra_groups": []}
            )
        yield


@pytest.fixture(params=["this user", "an ordinary user"])
def each_user(request):
    """Root has cgroups and becomes nobody, so it takes other paths than the rest do."""
    if request.param == "an ordinary user":
        request.getfixturevalue("ordinary_user")


@pytest.fixture
def machine(in_own_folder, monkeypatch):
    """The vm engine has its image."""
    if os.uname().machine != "x86_64":
        pytest.skip("the vm engine is for x86-64")
    monkeypatch.setenv("CLOCHE_CACHE", str(machines.CACHE))


@pytest.fixture
def rust(in_own_folder, monkeypatch):
    """The Rust toolchain is installed. Ask for it before a server."""
    monkeypatch.setenv("CLOCHE_CACHE", str(machines.CACHE))


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def other():
    with Site() as server:
        yield server


@pytest.fixture
def start_server(in_own_folder):
    """Takes the flags of `cloche serve`, and gives a server that lasts for the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(serving(*flags, **options))


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def supervisor(server, monkeypatch):
    """A server that an SDK's Client finds by its variables."""
    monkeypatch.setenv("CLOCHE_URL", server.address)
    monkeypatch.setenv("CLOCHE_TOKEN", server.client().token)


@pytest.fixture(params=["stdio", "http"])
def transport(request):
    return request.param


@pytest.fixture
def assistant_for(transport, start_server):
    """Takes a policy, a revision and the client's capabilities, and gives an MCP client."""
    with contextlib.ExitStack() as stack:
        if transport == "stdio":
            yield lambda policy=WASM, *rest: stack.enter_context(over_stdio(policy, *rest))
        else:
            yield lambda policy=WASM, *rest: over_http(start_server().client(policy), *rest)
