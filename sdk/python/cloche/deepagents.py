"""A sandbox backend for deepagents: `create_deep_agent(backend=ClocheSandbox())`."""

from __future__ import annotations

import asyncio
import errno
from typing import TYPE_CHECKING

from cloche import _adapting, _awaiting
from cloche._envelope import RunError

with _adapting.needing("deepagents"):
    from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
    from deepagents.backends.sandbox import BaseSandbox

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from cloche._client import Client
    from cloche._envelope import Envelope
    from cloche._fields import Duration, Fields, Path
    from cloche._sandbox import Sandbox

__all__ = ["ClocheSandbox"]

_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
    errno.ELOOP: "invalid_path",
}
# As timeout(1) and `cloche run` have it.
_STOPPED, _NOT_RUN = 124, 125
_LIMITS = ("timeout", "cpu_limit", "memory_limit")


def _merged(command: str) -> str:
    """One stream keeps the order in which things were printed. It adds no line, so bash's line numbers hold."""
    return f"exec 2>&1; {command}"


def _is_valid(path: str) -> bool:
    return path.startswith("/") and "\0" not in path


class ClocheSandbox(BaseSandbox):
    """A shell, with files that last until close(). The keywords are those of cloche.Sandbox.

    With `client` it is on that supervisor. RunError tells why it could not be opened.
    """

    def __init__(
        self,
        *,
        client: Client | None = None,
        policy: Path | None = None,
        idle_timeout: Duration | None = None,
        **fields: Unpack[Fields],
    ) -> None:
        settings = {"language": "shell", "policy": policy, "idle_timeout": idle_timeout, **fields}
        self._boxes = _adapting.Renewable(client, settings)
        self._id = self._boxes.get().id

    @property
    def id(self) -> str:
        """That of the first sandbox, even after it was lost and replaced."""
        return self._id

    def _respond(self, box: Sandbox, envelope: Envelope) -> ExecuteResponse:
        output, status = envelope.stdout + envelope.stderr, _adapting.exit_status(envelope)
        if status is None:
            output = _adapting.add_line(output, self._boxes.explain(box, envelope))
            status = _STOPPED if envelope.error and envelope.error.error_type in _LIMITS else _NOT_RUN
        return ExecuteResponse(output, status, truncated=envelope.truncated is not None)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run a line of bash in /sandbox. A `timeout` of None or 0 is the sandbox's own."""
        box = self._boxes.get()
        return self._respond(box, box.exec(_merged(command), timeout=timeout or None))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """As execute(). Cancelling the task stops the command, which the inherited method's thread would not."""
        box = await asyncio.to_thread(self._boxes.get)
        call = box._live.running("exec", {"command": _merged(command), "timeout": timeout or None}, None, None)
        envelope, _ = await _awaiting.make(call)
        return await asyncio.to_thread(self._respond, box, envelope)

    def _file_error(self, box: Sandbox, error: OSError | RunError) -> str:
        if isinstance(error, RunError):
            return self._boxes.explain(box, error.envelope)
        return _FILE_ERRORS.get(error.errno, str(error))

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not _is_valid(path):
            return FileUploadResponse(path, error="invalid_path")
        box = self._boxes.get()
        try:
            box.write_file(path, content)
        except (OSError, RunError) as error:
            return FileUploadResponse(path, error=self._file_error(box, error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error="invalid_path")
        box = self._boxes.get()
        try:
            return FileDownloadResponse(path, box.read_file(path))
        except (OSError, RunError) as error:
            return FileDownloadResponse(path, error=self._file_error(box, error))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def close(self) -> None:
        """Wait for a command in progress, and end the sandbox."""
        self._boxes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
