"""Rich results, for the envelope's `outputs`."""

import base64

from cloche import _channel, _values

_FORMS = [
    ("_repr_png_", "image/png"),
    ("_repr_jpeg_", "image/jpeg"),
    ("_repr_svg_", "image/svg+xml"),
    ("_repr_html_", "text/html"),
    ("_repr_markdown_", "text/markdown"),
    ("_repr_latex_", "text/latex"),
    ("_repr_json_", "application/json"),
]


def _richest(value: object) -> tuple[str, object]:
    for method, mime in _FORMS:
        data = getattr(value, method)() if hasattr(type(value), method) else None
        if isinstance(data, tuple):  # the data, and its metadata
            data = data[0]
        if isinstance(data, str) and mime in ("image/png", "image/jpeg"):
            data = base64.b64decode(data)
        if data is not None:
            return mime, data
    return "text/plain", value if isinstance(value, str) else repr(value)


def display(value: object, mime: str | None = None) -> None:
    """Add a value to `outputs`: text or bytes of the given type, or any object in its richest form."""
    if mime is None:
        mime, value = _richest(value)
    if isinstance(value, str):
        data = _values.to_utf8(value)
    else:
        data = bytes(value) if isinstance(value, bytes | bytearray | memoryview) else _values.encode(value)
    _channel.send_pair(_channel.DISPLAY, mime.lower().encode(), data)
