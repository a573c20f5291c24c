"""Checks a graph that came out of a sandbox, before anything is built from it."""

import graphlib
import math
import re
from collections.abc import Iterator

PORTS = {"plane": "plane", "parameter": "value", "sketch": "profile", "extrude": "solid", "fillet": "solid", "body": ""}
MOST_NODES = 10_000


class BadGraph(ValueError):
    pass


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise BadGraph(fault)


def _is_id(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", value) is not None


def _wires(value: object, place: str) -> Iterator[tuple[str, object]]:
    """The node and the port of each wire in an input. All else must be plain JSON, with finite numbers."""
    match value:
        case {"wire": {"node": str(node), "port": port, **inner}, **outer} if not inner and not outer:
            yield node, port
        case {"wire": _}:
            raise BadGraph(f"{place} has a wire that is not a node and a port")
        case dict() | list():
            for item in value.values() if isinstance(value, dict) else value:
                yield from _wires(item, place)
        case int() | float():
            _require(abs(value) < 1e308 and math.isfinite(value), f"{place} has a number that is not finite")
        case _:
            _require(value is None or isinstance(value, str), f"{place} has a value that is not JSON")


def check(graph: object) -> list[str]:
    """Return the ids in an order to build them in, or raise BadGraph."""
    match graph:
        case {"id": name, "nodes": dict(nodes)} if _is_id(name) and len(nodes) <= MOST_NODES:
            pass
        case _:
            raise BadGraph(f"a graph has an id and up to {MOST_NODES} nodes")
    for key, node in nodes.items():
        _require(_is_id(key), f"{key!r:.80} is not an id")
        _require(isinstance(node, dict) and node.get("id") == key, f"the node at {key} has another id")
        _require(str(node.get("type")) in PORTS, f"{key} is of no known type")
        _require(isinstance(node.get("inputs"), dict), f"{key} has no inputs")
    order = graphlib.TopologicalSorter[str]()
    for key, node in nodes.items():
        order.add(key)
        for source, port in _wires(list(node["inputs"].values()), key):
            _require(source in nodes, f"{key} has a wire from {source!r:.80}, which is not there")
            _require(port and port == PORTS[nodes[source]["type"]], f"{key} has a wire from a port that {source} lacks")
            order.add(key, source)
    try:
        return list(order.static_order())
    except graphlib.CycleError as cycle:
        raise BadGraph(f"there is a cycle: {' -> '.join(cycle.args[1])}") from None
