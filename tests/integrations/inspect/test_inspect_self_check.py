"""Inspect's own checks of a sandbox."""

import pytest
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from cloche.inspect_ai import ClocheSandboxEnvironment

pytestmark = pytest.mark.anyio

NEED_ROOT = ("test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def sandbox_env(request, in_own_folder):
    if request.node.originalname in NEED_ROOT:
        reason = "it adds an account as root, and a sandbox has one user, without privilege"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=SandboxUserUnsupportedError, strict=True))
    environments = await ClocheSandboxEnvironment.sample_init("self_check", None, {})
    yield environments["default"]
    await ClocheSandboxEnvironment.sample_cleanup("self_check", None, environments, False)
