"""Tells whether the code is about to await a call, so that one function can serve both kinds of caller.

The source is read: a call counts if it is awaited, if it is handed to asyncio, or if it is put in a variable that is.
"""

import ast
import dis
import functools
import itertools
import linecache
from collections.abc import Iterator
from types import CodeType

_TAKERS = {"gather", "create_task", "ensure_future", "wait_for", "as_completed", "shield"}
_MARK = 1 << 24
_MOST_REMEMBERED = 1024


def _operands(node: ast.AST) -> Iterator[ast.AST]:
    """The expressions whose values `node` passes on, alone or in a list."""
    if isinstance(node, ast.Starred):
        yield from _operands(node.value)
    elif isinstance(node, ast.ListComp | ast.GeneratorExp | ast.SetComp):
        yield from _operands(node.elt)
    elif isinstance(node, ast.List | ast.Tuple | ast.Set):
        for item in node.elts:
            yield from _operands(item)
    else:
        yield node


def _called_name(node: ast.Call) -> str:
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")


def _awaited_in(scope: ast.AST) -> list[ast.AST]:
    nodes = list(ast.walk(scope))
    given = [node.value for node in nodes if isinstance(node, ast.Await)]
    given += [
        item for node in nodes if isinstance(node, ast.Call) and _called_name(node) in _TAKERS for item in node.args
    ]
    awaited = [operand for item in given for operand in _operands(item)]
    names = {node.id for node in awaited if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) in names:
            awaited += _operands(node.value)
        elif isinstance(node, ast.Call) and _called_name(node) == "append" and ast.unparse(node.func)[:-7] in names:
            awaited += node.args
    return awaited


def _parse(filename: str) -> tuple[ast.Module, list[ast.Call]]:
    """A file's tree, and the calls that are awaited. A variable counts only in the statement or function it is in."""
    tree = ast.parse("".join(linecache.getlines(filename)))
    scopes: list[ast.AST] = [
        item for item in tree.body if isinstance(item, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    ]
    scopes.append(ast.Module([item for item in tree.body if item not in scopes], []))
    return tree, [node for scope in scopes for node in _awaited_in(scope) if isinstance(node, ast.Call)]


@functools.lru_cache(_MOST_REMEMBERED)
def _awaited_ends(filename: str) -> set[tuple[int | None, int | None]]:
    return {(node.end_lineno, node.end_col_offset) for node in _parse(filename)[1]}


@functools.lru_cache(_MOST_REMEMBERED)
def _marked_code(filename: str) -> list[CodeType]:
    """The file's code objects, compiled with _MARK added to the line number of each awaited call."""
    tree, calls = _parse(filename)
    for node in calls:
        node.lineno |= _MARK
        if isinstance(node.func, ast.Attribute) and node.func.end_lineno:
            node.func.end_lineno |= _MARK  # the line that a method's call is given
    found = [compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    for code in found:
        found += [item for item in code.co_consts if isinstance(item, CodeType)]
    return found


def _lines_of_calls(code: CodeType) -> dict[int, int]:
    lines = {offset: line or 0 for start, end, line in code.co_lines() for offset in range(start, end, 2)}
    return {step.offset: lines[step.offset] for step in dis.get_instructions(code) if step.opname.startswith("CALL")}


def _outline(code: CodeType) -> object:
    return code.co_names, code.co_varnames, [item for item in code.co_consts if not isinstance(item, CodeType)]


def _is_marked(code: CodeType, offset: int) -> bool:
    """Python 3.10 keeps no columns. So if this is its line's third call, look at the third in the marked code."""
    calls = _lines_of_calls(code)
    place = code.co_name, code.co_firstlineno
    twins = [twin for twin in _marked_code(code.co_filename) if (twin.co_name, twin.co_firstlineno) == place]
    if offset not in calls or not twins:
        return False
    twin = max(twins, key=lambda twin: _outline(twin) == _outline(code))
    earlier = sum(line == calls[offset] for at, line in calls.items() if at < offset)
    marks = [line & _MARK for line in _lines_of_calls(twin).values() if line & ~_MARK == calls[offset]]
    return any(marks[earlier : earlier + 1])


@functools.lru_cache(_MOST_REMEMBERED)
def is_awaited_at(code: CodeType, offset: int) -> bool:
    if not hasattr(code, "co_positions"):
        return _is_marked(code, offset)
    _, line, _, column = next(itertools.islice(code.co_positions(), offset // 2, None))
    return (line, column) in _awaited_ends(code.co_filename)
