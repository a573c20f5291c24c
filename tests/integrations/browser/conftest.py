import pytest
from browsing import chromium
from pages import MODES, Visit, serving_folder


@pytest.fixture(scope="session")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="session")
def host():
    with serving_folder() as server:
        yield server


@pytest.fixture(scope="session")
def visits(browser, host):
    opened = {}

    def visit(mode):
        if mode not in opened:
            opened[mode] = Visit(browser, f"{host.address}/{mode}/")
        return opened[mode]

    return visit


@pytest.fixture
def page(visits, request):
    """A page with a Runner, which tests share. It is cross-origin isolated unless the test names another mode."""
    visit = visits(getattr(request, "param", MODES[0]))
    yield visit
    problems, visit.problems[:] = visit.problems[:], []
    assert problems == []
