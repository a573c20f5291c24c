"""Reads the job, runs an installer on ./set/site, and answers. The supervisor bounds the time."""

import json
import os
import platform
import resource
import shutil
import subprocess
import sys
from pathlib import Path

from . import diagnosis, finish, settings
from .diagnosis import Refusal

MAX_OUTPUT = 64 << 20
MAX_FILE_SIZE = 8 << 30
# uv knows no WASI. Of its platforms this is the nearest, and the one that leaves only pure wheels.
UV_FOR = {
    "wasm": ["--python-version", "3.13", "--python-platform", "wasm32-pyodide2024"],
    "vm": ["--python-version", "3.11", "--python-platform", f"{platform.machine()}-manylinux_2_36"],
}
MANYLINUX = [*(f"_2_{minor}" for minor in range(36, 4, -1)), "2014"]
PIP_FOR = {
    "wasm": ["--python-version", "3.13", "--implementation", "cp", "--abi", "none", "--platform", "any"],
    "vm": [
        "--python-version",
        "3.11",
        "--implementation",
        "cp",
        *(f"--platform=manylinux{v}_{platform.machine()}" for v in MANYLINUX),
    ],
}
# Without the current folder, which -c puts first.
FIND_PIP = "import sys; del sys.path[0]; from importlib.util import find_spec; print(find_spec('pip').origin)"


def run(command: list[str], environment: dict[str, str], folder: str = ".") -> tuple[bool, str]:
    with subprocess.Popen(
        command, env=environment, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdout
        output = process.stdout.read(MAX_OUTPUT)
        if len(output) == MAX_OUTPUT:
            process.kill()
            raise Refusal("unavailable", "the installer printed too much and was stopped", "pin the packages' versions")
    return process.returncode == 0, output.decode(errors="replace")


def find_pip(environment: dict[str, str]) -> str:
    """Return pip's folder. pip is pure Python, so an interpreter that has none can run another's."""
    others = [os.path.join(folder, "python3") for folder in environment["PATH"].split(":")]
    for python in [sys.executable, *(other for other in others if os.access(other, os.X_OK))]:
        found, output = run([python, "-B", "-c", FIND_PIP], environment)
        origin = output.strip().rpartition("\n")[2]
        if found and origin.endswith("/pip/__init__.py"):
            return os.path.dirname(origin)
    raise Refusal(
        "unavailable",
        "installing packages needs uv or pip, and neither was found",
        "install one: apt install python3-pip, or python3 -m ensurepip",
    )


def install_by_uv(uv: str, requirements: list[str], target: str, site: Path, environment: dict[str, str]) -> None:
    for_wasm = target == "wasm"
    options, variables = settings.for_uv()
    command = [uv, "pip", "install", *options, "--python", sys.executable, "--target", str(site)]
    command += ["--only-binary", ":all:", "--deps", "--no-sources", "--no-python-downloads", "--no-cache"]
    command += ["--no-compile-bytecode", "--link-mode", "hardlink", "--color", "never", "--no-progress"]

    def attempt(more: list[str]) -> tuple[bool, str]:
        # From the root, since uv looks for a project's settings in its folder and in each above it.
        return run([*command, *more, "--", *requirements], environment | variables | {"UV_NO_WRAP": "1"}, "/")

    installed, output = attempt(UV_FOR.get(target, []))
    if installed:
        return
    # Of a package with native wheels and a source archive, uv mentions only the archive.
    if for_wasm and (name := diagnosis.uv_source_only(output)):
        fits_host, output = attempt(["--dry-run"])
        raise diagnosis.no_fitting_wheel(name, True) if fits_host else diagnosis.of_uv(output, False)
    raise diagnosis.of_uv(output, for_wasm)


def install_by_pip(requirements: list[str], target: str, site: Path, environment: dict[str, str]) -> None:
    guard = Path(__file__).with_name("guarded_pip.py")
    command = [sys.executable, "-I", "-B", str(guard), find_pip(environment), target]
    # Only its most verbose output says why a file was passed over.
    command += ["install", "-vv", "--target", str(site), "--only-binary", ":all:", "--ignore-installed"]
    command += ["--no-compile", "--no-cache-dir", "--no-input", "--no-color", "--progress-bar", "off"]
    command += ["--no-warn-conflicts", "--disable-pip-version-check", *PIP_FOR.get(target, [])]
    installed, output = run([*command, "--", *requirements], environment | settings.for_pip())
    if not installed:
        raise diagnosis.of_pip(output, target == "wasm")


def install(requirements: list[str], target: str, may_use_uv: bool) -> None:
    os.umask(0o022)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    most = MAX_FILE_SIZE if usual == resource.RLIM_INFINITY else min(usual, MAX_FILE_SIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    site, scratch = Path.cwd() / "set/site", Path.cwd() / "tmp"
    site.mkdir(parents=True)
    scratch.mkdir()
    environment = settings.common() | {"TMPDIR": str(scratch)}
    uv = shutil.which("uv", path=environment["PATH"]) if may_use_uv else None
    if uv:
        install_by_uv(uv, requirements, target, site, environment)
    else:
        install_by_pip(requirements, target, site, environment)
    finish.check(site, target == "wasm")
    finish.tidy(site)
    if target == "native" or (target == "vm" and sys.implementation.cache_tag == "cpython-311"):
        finish.compile_all(site)


def main() -> None:
    job = json.loads(sys.stdin.readline())
    answer: dict[str, object] = {"installed": True}
    try:
        install(job["requirements"].split(), job["target"], job["may_use_uv"])
    except Refusal as refusal:
        answer = dict(zip(["error_type", "message", "hint"], refusal.args, strict=True))
    except OSError as error:
        answer = {"error_type": "unavailable", "message": f"the packages could not be installed: {error}"}
    print(json.dumps(answer), flush=True)
