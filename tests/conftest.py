import pytest

pytest.register_assert_rewrite("support")

from sites import Site  # noqa: E402


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CLOCHE_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("CLOCHE_LOG", raising=False)


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def other():
    with Site() as server:
        yield server
