"""Prepares a template, from which each sandbox is forked. Whatever is done here costs a run nothing, but whatever is
left in memory makes each fork dearer."""

import _ctypes
import gc
import io
import os
import site
import sys

import capsule  # noqa: F401 (the folder that it is in does not stay on the path)
from cloche import _lazy, _patches, _runner
from cloche._native import depth, guest, seeds, sockets, workers

_GUEST, _REHEARSAL = 0, 2
_RARELY = 10_000_000

_library = 0
_sites: set[str] = set()


class _Function(_ctypes.CFuncPtr):
    """As ctypes.PyDLL would give. That package is left out, since it can bring in threading, which slows each fork."""

    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_PYTHONAPI


def find(name: str) -> int:
    """The address of one of libcloche-template's functions."""
    return _ctypes.dlsym(_library, f"cloche_template_{name}")


def function(name: str) -> _Function:
    return _Function(find(name))


def add_sites(folders: list[str]) -> None:
    """Ahead of all other packages, but after the standard library."""
    own = sys.path[:]
    has_packages = (entry in _sites or entry.endswith(("site-packages", "dist-packages")) for entry in own)
    at = next((i for i, has in enumerate(has_packages) if has), len(own))
    _sites.update(folders)
    for folder in folders:
        site.addsitedir(folder)
    added = [entry for entry in sys.path if entry not in own]
    sys.path[:] = own[:at] + added + own[at:]


def _expect_pipes() -> None:
    """A stream finds out once whether it can seek. Here it could, and in a guest it cannot."""
    pipe = os.pipe()
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        saved = os.dup(descriptor)
        os.dup2(pipe[1], descriptor)
        raw = io.FileIO(descriptor, "w", closefd=False)
        raw.name = f"<{name}>"
        stream = io.TextIOWrapper(raw, "utf-8", getattr(sys, name).errors, "\n", write_through=True)
        stream.mode = "w"  # type: ignore[misc]
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
        os.dup2(saved, descriptor)
        os.close(saved)
    for descriptor in pipe:
        os.close(descriptor)


def _list_sources() -> None:
    """For the zygote, on stderr: the paths whose change would make a new template differ from this one."""
    folders = [*sys.path, *site.getsitepackages()]
    paths = [*folders]
    for folder in filter(os.path.isdir, folders):
        try:
            paths += [f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(".pth")]
        except OSError:
            continue
    for module in list(sys.modules.values()):
        # A lazy module would load itself for an ordinary look.
        if issubclass(type(module), type(sys)):
            paths.append(object.__getattribute__(module, "__dict__").get("__file__"))
    os.write(2, b"\0".join([b"", *(os.fsencode(path) for path in paths if type(path) is str), b"\n"]))


def main(folder: str, libraries: list[str], sites: list[str]) -> None:
    global _library
    _library = _ctypes.dlopen(f"{folder}/libcloche-template.so", os.RTLD_NOW)
    serve, rehearsed, load_pages = map(function, ("serve", "rehearsed", "prepare"))
    # Imports make next to no garbage. A library may still choose a threshold of its own.
    usual_threshold = gc.get_threshold()[0]
    gc.set_threshold(_RARELY)
    os.environ.pop("PYTHONHASHSEED", None)
    add_sites(sites)
    _expect_pipes()
    _patches.install()
    sockets.install()
    depth.install()
    workers.install()
    guest.install()
    if any(libraries):
        _lazy.load("cloche._native.libraries").warm(libraries)
    for _ in range(10):
        _runner.rehearse()
    preparations = seeds.after_template()
    _lazy.remember_path()
    _list_sources()
    sys.path.insert(0, "/sandbox")
    sys.path_importer_cache.pop("/sandbox", None)
    # A collection would otherwise write to every object of the template.
    gc.freeze()
    if gc.get_threshold()[0] == _RARELY:
        gc.set_threshold(usual_threshold)
    if (role := serve()) == _GUEST:
        guest.serve(preparations, load_pages)
    if role == _REHEARSAL:
        _runner.rehearse(b"print(1)")
        if any(libraries):
            _lazy.load("cloche._native.libraries").touch()
        rehearsed()
    sys.exit(1)
