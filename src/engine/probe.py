"""Run by the user's Python, outside any sandbox and with -I -S: says what src/engine/interpreter.c needs to know."""

from __future__ import annotations

import os
import site
import sys

# Of an installation, which may be a project's own folder or all of ~/.local.
PARTS = ["bin", "lib", "lib64", "pyvenv.cfg", "share/zoneinfo"]


def prefix_of(program: str) -> str:
    return os.path.dirname(os.path.dirname(program))


def is_virtual() -> bool:
    return os.path.exists(f"{prefix_of(sys.executable)}/pyvenv.cfg")


def needed_paths() -> set[str]:
    """The installation and any virtual environment, and each link on the way to the program without its neighbours."""
    program = sys.executable
    prefixes = {sys.base_prefix, sys.base_exec_prefix, prefix_of(program) if is_virtual() else "/"}
    found = {f"{prefix}/{part}" for prefix in prefixes - {"/", "/usr"} for part in PARTS} | {program}
    while os.path.islink(program):
        program = os.path.normpath(os.path.join(os.path.dirname(program), os.readlink(program)))
        found.add(program)
    found |= set(map(os.path.realpath, found))
    # Its programs find all their libraries there.
    return found | ({"/nix/store"} if program.startswith("/nix/store/") else set())


def user_site() -> str:
    is_bundled = os.path.dirname(os.path.realpath(sys.prefix)) == os.path.dirname(os.path.realpath(__file__))
    return "" if is_bundled or is_virtual() or os.environ.get("PYTHONNOUSERSITE") else site.getusersitepackages()


def dependencies(paths: set[str]) -> list[str]:
    """The paths whose state the answer depends on, whether or not they exist. Nothing, if a wrapper has had a say."""
    program = sys.executable
    if os.path.realpath("/proc/self/exe") != os.path.realpath(program):
        return []
    settings = {f"{prefix_of(program)}/pyvenv.cfg", f"{os.path.dirname(program)}/pyvenv.cfg", f"{program}._pth"}
    found = set()
    for path in paths | settings | {__file__, os.path.dirname(os.__file__)}:
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return ["depends", *sorted(found - {""})]


def compile_runner() -> set[str]:
    """A sandbox cannot write the bytecode. Where this cannot either, templates only start more slowly.

    Return the paths whose change calls for doing it again.
    """
    seen = set()
    for folder, _, names in os.walk(f"{os.path.dirname(__file__)}/python"):
        for name in names:
            compiled = f"{folder}/__pycache__/{name[:-3]}.{sys.implementation.cache_tag}.pyc"
            if not name.endswith(".py") or not os.access(folder, os.W_OK):
                continue
            seen |= {f"{folder}/{name}", f"{folder}/__pycache__"}
            if is_stale(compiled, f"{folder}/{name}"):
                import py_compile

                py_compile.compile(f"{folder}/{name}", compiled, quiet=2)
    return seen


def is_stale(compiled: str, source: str) -> bool:
    return not os.path.exists(compiled) or os.path.getmtime(compiled) < os.path.getmtime(source)


def main() -> None:
    if sys.implementation.name != "cpython" or sys.hexversion < 0x030A0000:
        sys.exit(f"it is {sys.implementation.name} {sys.version.split()[0]}")
    os.umask(0o022)
    runner = compile_runner()
    tag = (
        f"{sys.implementation.cache_tag}{sys.abiflags}-{getattr(sys.implementation, '_multiarch', os.uname().machine)}"
    )
    own = user_site() if os.path.isdir(user_site()) else ""
    needed = needed_paths()
    words = ["cloche-probe", sys.executable, tag, own, *sorted(filter(os.path.exists, needed | {own}))]
    words += [*dependencies(needed | runner | {user_site()}), ""]
    sys.stdout.buffer.write(os.fsencode("\0".join(words)))
    sys.stdout.flush()


if __name__ == "__main__":
    main()
