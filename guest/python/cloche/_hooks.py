"""Adapts a library to the sandbox at the moment that it is imported, so that nothing is loaded just in case."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_patches: dict[str, Callable[[Any], object]] = {}


def _apply(name: str, module: ModuleType) -> None:
    try:
        _patches[name](module)
    except (AttributeError, ImportError, KeyError):
        # It is another module of that name, or a version that is laid out otherwise. It must still import.
        return


class _Loader:
    """Stands in for a module's loader until the module has run."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _apply(self._spec.name, module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _patches:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


def when_imported(name: str, patch: Callable[[Any], object]) -> None:
    """Call `patch` with the module, now if it is loaded, and whenever it is. It replaces any earlier patch."""
    if not _patches:
        sys.meta_path.insert(0, _Finder())
    _patches[name] = patch
    if name in sys.modules:
        _apply(name, sys.modules[name])
