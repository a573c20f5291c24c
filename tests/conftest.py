import collections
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

# These vary only the guest's program, which no build sanitizes.
GUEST_FILES = ["test_python*.py", "test_javascript*.py", "test_like_node*.py"]
# These load the plain build's library or install its packages.
PLAIN_FILES = ["test_installed.py", "test_live*.py", "test_sdk_*.py"]
# They start first, so that none is left to run alone at the end. The rest follow by their number of tests.
LONG_FILES = ["vm", "packages", "installed", "rust", "sdk_typescript", "plans", "vm_hostile", "recovery", "approvals"]
LONG_FILES += ["outputs", "batch", "server_http", "e2b", "soak", "vm_templates", "examples", "properties", "parking"]


def pytest_addoption(parser):
    parser.addoption("--sanitized", metavar="PROGRAM", help="the command for each test that is not marked `plain`")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests only wait."""
    return min(len(os.sched_getaffinity(0)) + 1, 8)


def pytest_configure(config):
    # A shell's background job ignores it, and so would every command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # as nohup does this
    config.addinivalue_line("markers", "engines(*names): runs on every engine, or on those named")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("engines"):
        metafunc.parametrize("engine", ENGINES, indirect=True)


def pytest_itemcollected(item):
    if any(map(item.path.match, GUEST_FILES)):
        item.add_marker("guest")
    if any(map(item.path.match, PLAIN_FILES)) or any(map(item.get_closest_marker, ["guest", "resources", "sdk"])):
        item.add_marker("plain")


def pytest_collection_modifyitems(items):
    def applies(item):
        named = [mark.args for mark in item.iter_markers("engines") if mark.args]
        return all(item.callspec.params["engine"] in engines for engines in named)

    def turn_of(item):
        name = item.path.stem.removeprefix("test_")
        return LONG_FILES.index(name) if name in LONG_FILES else len(LONG_FILES), -counts[item.path]

    items[:] = filter(applies, items)
    if "PYTEST_XDIST_WORKER" in os.environ:
        counts = collections.Counter(item.path for item in items)
        items.sort(key=turn_of)


@pytest.fixture(autouse=True)
def build_for_test(request, monkeypatch):
    sanitized = request.config.getoption("--sanitized")
    if sanitized and not request.node.get_closest_marker("plain"):
        monkeypatch.setattr(support.Caller, "program", str(request.config.invocation_params.dir / sanitized))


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
def open_prefix():
    """The helpers and the guests, copied to where any user can read them."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        shutil.copytree(support.LIBEXEC, f"{folder}/libexec/cloche")
        os.mkdir(f"{folder}/bin")
        yield Path(folder)


@pytest.fixture
def installed(open_prefix):
    """This test's command, where any user can run it."""
    (open_prefix / "bin/cloche").unlink(missing_ok=True)
    return shutil.copy(support.Caller.program, f"{open_prefix}/bin/cloche")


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


@pytest.fixture
def chosen(request):
    """An engine's name. For the vm engine, it has its image."""
    if request.param == "vm":
        request.getfixturevalue("machine")
    return request.param
