"""Tells whether the code is about to await a call, so that one function can serve both kinds of caller.

The source is read: a call counts if it is awaited, if it is handed to asyncio, or if it is put in a variable that is.
"""

import ast
import functools
import itertools
import linecache
import sys
from asyncio import _get_running_loop
from collections.abc import Iterator
from types import CodeType

_TAKERS = {"gather", "create_task", "ensure_future", "wait_for", "as_completed", "shield"}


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


@functools.cache
def _awaited_ends(filename: str) -> set[tuple[int | None, int | None]]:
    """Where each awaited call ends. A variable counts only in the statement or function that it is in."""
    tree = ast.parse("".join(linecache.getlines(filename)))
    scopes: list[ast.AST] = [
        item for item in tree.body if isinstance(item, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    ]
    scopes.append(ast.Module([item for item in tree.body if item not in scopes], []))
    calls = [node for scope in scopes for node in _awaited_in(scope) if isinstance(node, ast.Call)]
    return {(node.end_lineno, node.end_col_offset) for node in calls}


@functools.cache
def _is_awaited_at(code: CodeType, offset: int) -> bool:
    _, line, _, column = next(itertools.islice(code.co_positions(), offset // 2, None))
    return (line, column) in _awaited_ends(code.co_filename)


def is_awaited() -> bool:
    """Whether the call of the function that calls this is awaited."""
    if _get_running_loop() is None:
        return False
    caller = sys._getframe(2)
    return _is_awaited_at(caller.f_code, caller.f_lasti)
