"""LangChain's own suite for a sandbox."""

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from cloche.deepagents import ClocheSandbox

pytestmark = pytest.mark.anyio

RELATIVE = "it wants relative paths, and deepagents 0.7 needs absolute ones to apply its deny rules"
# test_deepagents.py checks what deepagents now asks for instead.
OUTDATED = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "it wants folders, and in deepagents 0.7 only files match",
    "test_write_existing_file_fails": "in deepagents 0.7 a write replaces the file",
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


class TestStandard(SandboxIntegrationTests):
    @pytest.fixture
    def sandbox(self, request, in_own_folder):
        if reason := OUTDATED.get(request.node.originalname):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
        with ClocheSandbox() as backend:
            yield backend

    @pytest.fixture
    def sandbox_backend(self, sandbox):
        """For each test, as the runtime is."""
        return sandbox
