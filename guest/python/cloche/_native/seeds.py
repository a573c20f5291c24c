"""Random numbers: apart in each fork of a template, and the same again under a seed or in a rerun."""

from __future__ import annotations

import os
import sys

from cloche import _hooks, _lazy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_seed = b""
_draws: dict[str, Iterator[int]] = {}


def _draw(purpose: str) -> int:
    """256 bits that depend only on the seed, the purpose, and how many were drawn for it."""
    if not _seed:
        return int.from_bytes(os.urandom(32), "little")
    count = next(_draws.setdefault(purpose, iter(range(1 << 62))))  # in one step, as threads may share it
    digest = _lazy._blake2.blake2s(b"%b %d %b" % (purpose.encode(), count, _seed)).digest()
    return int.from_bytes(digest, "little")


def _seed_numpy(module: Any) -> None:
    module.seed(sys.modules["numpy"].frombuffer(_draw("numpy").to_bytes(32, "little"), "<u4"))


def _seed_generators(module: Any) -> None:
    """This is where default_rng() gets its entropy."""
    module.bit_generator.randbits = lambda bits: _draw("generator") & ((1 << bits) - 1)
    _seed_numpy(module)


def _seed_uuid(module: Any) -> None:
    def uuid4() -> object:
        return module.UUID(int=_draw("uuid") >> 128, version=4)

    uuid4.__module__, uuid4.__qualname__ = "uuid", "uuid4"
    module.uuid4 = uuid4


def _seed_random(module: Any) -> None:
    # Any other module of this name is the user's own.
    if hasattr(module, "SystemRandom"):
        module.seed(_draw("random"))


def _seed_sympy(module: Any) -> None:
    module.seed(_draw("sympy"))


def _prepare_numpy(module: Any) -> Callable[[], object]:
    """seed() would copy a hundred pages of the template, so a guest writes the generator's state itself."""
    _seed_numpy(module)
    try:
        generator = module.mtrand._rand._bit_generator
        key = generator.state["state"]["key"].tobytes()
        place = (_lazy.load("ctypes").c_char * len(key)).from_address(generator.ctypes.state_address)
        state = memoryview(place).cast("B")
    except (AttributeError, ImportError, KeyError):
        return lambda: _seed_numpy(module)
    if state != key:
        return lambda: _seed_numpy(module)

    def overwrite() -> None:
        state[:] = os.urandom(len(key))

    return overwrite


def after_template() -> list[Callable[[], object]]:
    """What each guest must do, given what the template has loaded. `random` sees to itself at a fork."""
    steps = [_prepare_numpy(sys.modules["numpy.random"])] if "numpy.random" in sys.modules else []
    if "sympy.core.random" in sys.modules:
        steps.append(lambda: _seed_sympy(sys.modules["sympy.core.random"]))
    return steps


def renew(steps: list[Callable[[], object]]) -> None:
    """Each clone of a virtual machine has the generators that its snapshot had."""
    if "random" in sys.modules:
        _seed_random(sys.modules["random"])
    for step in steps:
        step()


def fix(seed: bytes) -> None:
    """Seed what is loaded, and the rest as it is imported. An empty seed stands for the system's randomness."""
    global _seed
    _seed = seed
    _draws.clear()
    _hooks.when_imported("random", _seed_random)
    _hooks.when_imported("numpy.random", _seed_generators)
    _hooks.when_imported("sympy.core.random", _seed_sympy)
    _hooks.when_imported("uuid", _seed_uuid)


def leave_parent() -> None:
    """Forked processes must not all draw the same."""
    global _seed
    _seed = b""
