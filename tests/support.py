"""What the end-to-end tests share. They drive the built command, as a user would."""

import base64
import contextlib
import ctypes
import json
import os
import pty
import subprocess
import time
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
CLOCHE = str(Path(os.environ.get("CLOCHE", ROOT / "build/bin/cloche")).resolve())
LIBEXEC = ROOT / "build/libexec/cloche"
PATIENCE = 120


class Caller:
    """How the command is run. Fixtures change it."""

    program = CLOCHE
    engine = None
    options = types.MappingProxyType({})


def command_of(words):
    words = [word if isinstance(word, bytes) else str(word) for word in words]
    if Caller.engine and words[:1] in (["run"], ["batch"]) and not {"--engine", "--request"} & set(words):
        words[1:1] = ["--engine", Caller.engine]
    return [Caller.program, *words]


def only(engine, *values):
    """A case that holds on one engine."""
    return pytest.param(*values, marks=pytest.mark.engines(engine))


def cloche(*words, stdin=b"", env=None, **options):
    data = stdin.encode() if isinstance(stdin, str) else stdin
    environment = os.environ | (env or {})
    options = {"timeout": PATIENCE, **Caller.options, **options}
    return subprocess.run(command_of(words), input=data, capture_output=True, env=environment, **options)


def envelope_of(done):
    assert done.stderr == b""
    assert done.stdout.count(b"\n") == 1
    return json.loads(done.stdout)


def run_text(text, *flags):
    return envelope_of(cloche("run", "--request", "-", "--json", *flags, stdin=text))


def run(code, language="python", policy=None, **fields):
    if policy is not None:
        Path("policy.toml").write_text(policy)
    flags = [] if policy is None else ["--policy", "policy.toml"]
    return run_text(json.dumps({"code": code, "language": language, "engine": Caller.engine, **fields}), *flags)


def result(code, language="python", **fields):
    envelope = run(code, language, **fields)
    assert envelope["success"], envelope["error"]
    return envelope["result"]


def output(code, language="python", **fields):
    envelope = run(code, language, **fields)
    assert envelope["success"], envelope["error"]
    return envelope["stdout"]


def error(code, language="python", **fields):
    envelope = run(code, language, **fields)
    assert not envelope["success"]
    assert envelope["result"] is None
    return envelope["error"]


def lines_of(*requests):
    return "".join(json.dumps(request) + "\n" for request in requests)


def batch(*requests, jobs=1):
    """With one job, every request of a language runs in the same worker."""
    done = cloche("batch", "-", "--jobs", jobs, stdin=lines_of(*requests))
    assert (done.returncode, done.stderr) == (0, b"")
    return [json.loads(line) for line in done.stdout.splitlines()]


def tagged(tag, value):
    return {"$cloche": tag, "value": value}


def tagged_bytes(data):
    return tagged("bytes", base64.b64encode(data).decode())


def assemble(text):
    """Turn WebAssembly text into a module, as tagged bytes."""

    class Bytes(ctypes.Structure):
        _fields_ = (("size", ctypes.c_size_t), ("data", ctypes.c_void_p))

    convert = ctypes.CDLL(str(LIBEXEC / "libwasmtime.so")).wasmtime_wat2wasm
    convert.restype = ctypes.c_void_p
    module = Bytes()
    assert not convert(text.encode(), ctypes.c_size_t(len(text.encode())), ctypes.byref(module))
    return tagged_bytes(ctypes.string_at(module.data, module.size))


@contextlib.contextmanager
def started(*words, **options):
    """The command, running. It is killed on the way out."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command_of(words), **(pipes | Caller.options | options)) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(process, request):
    """Have a running batch answer one request."""
    process.stdin.write(lines_of(request).encode())
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def descendants(pid):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    found = [pid]
    for parent in found:
        found += [child for child in parents if parents[child] == parent]
    return found[1:]


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_gone(pid):
    try:
        return status_of(pid)["State"][0] in "ZX"
    except OSError:
        return True


def wait_until(condition):
    """A slow condition, such as a command, is checked less often, to leave the CPU to what is awaited."""
    deadline = time.monotonic() + 30
    while True:
        began = time.monotonic()
        if condition():
            return
        assert time.monotonic() < deadline
        time.sleep(min(0.005 + 2 * (time.monotonic() - began), 0.1))


def on_terminal(*words):
    """What the command writes to a terminal that is its stdout and stderr."""
    ours, theirs = pty.openpty()
    shown = b""
    with started(*words, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return shown.decode()
