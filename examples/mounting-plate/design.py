"""Functions that describe a solid. Nothing is built here: a part is a graph of operations, for a host to build."""

from typing import Any

Shape = dict[str, str | float]


class Operation:
    def __init__(self, name: str, kind: str, port: str, **inputs: object) -> None:
        self.name, self.kind, self.port, self.inputs = name, kind, port, inputs


def _plane(name: str, normal: list[int]) -> Operation:
    return Operation(name, "plane", "plane", origin=[0, 0, 0], normal=normal)


def _number(value: float) -> float:
    """22.0 is written as 22, as the other languages do."""
    return int(value) if value % 1 == 0 else value


XY, XZ, YZ = _plane("xy", [0, 0, 1]), _plane("xz", [0, 1, 0]), _plane("yz", [1, 0, 0])


def rectangle(width: float, height: float) -> Shape:
    return {"kind": "rectangle", "width": _number(width), "height": _number(height)}


def circle(x: float, y: float, diameter: float) -> Shape:
    return {"kind": "circle", "x": _number(x), "y": _number(y), "diameter": _number(diameter)}


def parameter(name: str, value: float) -> Operation:
    return Operation(name, "parameter", "value", value=_number(value), unit="mm")


def sketch(name: str, plane: Operation, shapes: list[Shape]) -> Operation:
    return Operation(name, "sketch", "profile", plane=plane, shapes=shapes)


def extrude(name: str, profile: Operation, depth: Operation, cut: Operation | None = None) -> Operation:
    """Make a new solid, or with `cut` take material from that one."""
    return Operation(name, "extrude", "solid", profile=profile, depth=depth, **({"cut": cut} if cut else {}))


def fillet(name: str, solid: Operation, radius: float) -> Operation:
    return Operation(name, "fillet", "solid", solid=solid, radius=_number(radius), edges="vertical")


def part(name: str, solid: Operation) -> dict[str, Any]:
    """The graph of a solid, with the three planes that every part has. Each node comes after those that it uses."""
    nodes: dict[str, object] = {}
    known: dict[str, Operation] = {}

    def wire(value: object) -> object:
        if not isinstance(value, Operation):
            return value
        if known.setdefault(value.name, value) is not value:
            raise ValueError(f"two operations are named {value.name}")
        if value.name not in nodes:
            inputs = {key: wire(item) for key, item in value.inputs.items()}
            nodes[value.name] = {"id": value.name, "type": value.kind, "inputs": inputs}
        return {"wire": {"node": value.name, "port": value.port}}

    for operation in (XY, XZ, YZ, Operation("body", "body", "body", solid=solid)):
        wire(operation)
    return {"id": name, "nodes": nodes}
