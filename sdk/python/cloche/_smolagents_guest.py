"""The smolagents executor's other half: its source is run in the sandbox. The host shares pack() and unpack()."""

from __future__ import annotations

import io
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

ANSWERED = "text/x.cloche-final-answer"
"""The type of an output which says that take_answer() has one. No `except` in the model's code can swallow that."""

_IMAGE = "$cloche.png"
_MOST_PIXELS = 1 << 25
_DEEPEST = 8
_answers: list[Any] = []


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _map(change: Callable[[Any, int], Any], value: Any, depth: int) -> Any:
    if depth and type(value) in (list, tuple):
        return type(value)(change(item, depth - 1) for item in value)
    if depth and type(value) is dict:
        return {key: change(item, depth - 1) for key, item in value.items()}
    return value


def pack(value: Any, depth: int = _DEEPEST) -> Any:
    """Turn images and figures, which Cloche's values lack, into PNG."""
    data = io.BytesIO()
    if _is_a(value, "PIL.Image", "Image"):
        image = value.to_raw() if hasattr(value, "to_raw") else value
        (image if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else image.convert("RGBA")).save(data, "PNG")
    elif _is_a(value, "matplotlib.figure", "Figure"):
        value.savefig(data, format="png")
    else:
        return _map(pack, value, depth)
    return {_IMAGE: data.getvalue()}


def unpack(value: Any, depth: int = _DEEPEST) -> Any:
    """Only the header is read here, and by no decoder but PNG's. Without Pillow an image stays packed."""
    if type(value) is not dict or value.keys() != {_IMAGE}:
        return _map(unpack, value, depth)
    try:
        from PIL import Image
    except ImportError:
        return value
    image = Image.open(io.BytesIO(value[_IMAGE]), formats=["PNG"])
    if image.width * image.height > _MOST_PIXELS:
        raise ValueError(f"an image of {image.width} by {image.height} has more than {_MOST_PIXELS} pixels")
    return image


def _bind(name: str, inputs: list[str], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """By name, as approvals and the wallet need them."""
    # As in smolagents, one dict may hold them all.
    only = arguments[0] if len(arguments) == 1 and not keywords and name != "final_answer" else None
    if isinstance(only, dict) and only.keys() <= set(inputs):
        return only
    if len(arguments) > len(inputs) or keywords.keys() - set(inputs[len(arguments) :]):
        raise TypeError(f"{name}() takes these arguments, once each: {', '.join(inputs) or 'none'}")
    return dict(zip(inputs, arguments, strict=False)) | keywords


def _stand_in(name: str, inputs: list[str]) -> Callable[..., Any]:
    host = sys.modules["cloche"]

    def call(*arguments: Any, **keywords: Any) -> Any:
        bound = {key: pack(value) for key, value in _bind(name, inputs, arguments, keywords).items()}
        if name != "final_answer":
            return unpack(host.call_tool(name, bound))
        if not _answers:
            _answers.append(bound)
            host.display("", ANSWERED)
        raise SystemExit

    call.__name__ = call.__qualname__ = name
    return call


def prepare(namespace: dict[str, Any]) -> None:
    given = sys.modules["cloche"].input
    namespace.update({name: unpack(value) for name, value in given["variables"].items()})
    namespace.update({name: _stand_in(name, inputs) for name, inputs in given["tools"].items()})


def take_answer() -> Any:
    return _answers.pop()
