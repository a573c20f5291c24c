"""Fetches the modules beside the user's file that its imports reach, before any of the code runs."""

from __future__ import annotations

import _ast as ast
import sys
from importlib.machinery import ModuleSpec

from cloche import _calls, _lazy, _sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType


def _imports_in(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        parts = package.split(".") if package else []
        base = ".".join(filter(None, [*(parts[: len(parts) - node.level + 1] if node.level else []), node.module]))
        yield from (f"{base}.{alias.name}".strip(".*") for alias in node.names)
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from _imports_in(child, package)


class _Finder:
    def __init__(self) -> None:
        self.found: dict[str, tuple[str, bytes]] = {}
        self.tried: set[str] = set()

    def fetch(self, name: str) -> None:
        if name in self.tried or name.partition(".")[0] in _lazy.KEPT or not name:
            return
        self.tried.add(name)
        self.fetch(name.rpartition(".")[0])
        for ending in ("/__init__.py", ".py"):
            path = name.replace(".", "/") + ending
            try:
                source = _calls.call(_calls.head("source", path=path))[1]
            except _calls.ToolError:
                continue
            self.found[name] = (f"{_sources.root}/{path}", source)
            self.follow(source, name if ending != ".py" else name.rpartition(".")[0])
            return

    def follow(self, source: str | bytes, package: str) -> None:
        try:
            tree = compile(source, "<unknown>", "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        except (SyntaxError, ValueError):
            return  # It is reported if and when the module is imported.
        for name in _imports_in(tree, package):
            self.fetch(name)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_package = any(other.startswith(f"{name}.") for other in self.found)
        if name not in self.found and (not is_package or name in sys.stdlib_module_names):
            return None
        origin = self.found[name][0] if name in self.found else None
        spec = ModuleSpec(name, self, origin=origin)  # type: ignore[arg-type]
        spec.has_location = origin is not None
        if is_package or str(origin).endswith("/__init__.py"):
            spec.submodule_search_locations = [f"{_sources.root}/{name.replace('.', '/')}"]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in self.found:
            path, source = self.found[module.__name__]
            text = _sources.decode(source)
            _sources.add(path, text)
            exec(compile(text, path, "exec", dont_inherit=True), vars(module))


def gather(source: str) -> set[str]:
    """Make the modules importable, and return the names of those at the top."""
    finder = _Finder()
    if "import" in source:
        finder.follow(source, "")
    if finder.found:
        sys.meta_path.insert(0, finder)
    return {name for name in finder.found if "." not in name}
