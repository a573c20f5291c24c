"""An envelope for people: in a terminal, in an exception and in a notebook."""

from __future__ import annotations

import html
import re
import reprlib
from typing import TYPE_CHECKING, Any

from cloche import _tags

if TYPE_CHECKING:
    from cloche._envelope import Envelope, Output

_MAX_TEXT = 20_000
_MAX_ROWS = 60
_MAX_COLUMNS = 30
_PICTURES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
# A frame with an empty `sandbox` runs no script. This keeps it from loading anything too, which would tell a guest's
# data to a host that it was never granted.
_FRAME_HEAD = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = self.maxlong = 200
        self.maxlist = self.maxtuple = self.maxset = self.maxdict = 12

    def repr_int(self, x: int, level: int) -> str:
        return super().repr_int(x, level) if x.bit_length() < 2000 else f"<int of {x.bit_length()} bits>"

    def repr_DataFrame(self, x: Any, level: int) -> str:
        return "<DataFrame of {} rows and {} columns>".format(*x.shape)


brief = _Brief().repr


def inert(text: str) -> str:
    """A terminal would obey the guest's control characters."""
    return _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def summary(envelope: Envelope) -> str:
    parts = [f"success={envelope.success}"]
    if error := envelope.error:
        parts.append(f"error={brief(': '.join(filter(None, (error.error_type, error.exception, error.message))))}")
        if error.hint:
            parts.append(f"hint={brief(error.hint)}")
    else:
        parts.append(f"result={brief(envelope.result)}")
    rest = {"stdout": envelope.stdout, "stderr": envelope.stderr}
    lists = {"outputs": [output.mime for output in envelope.outputs], "files": list(envelope.files)}
    lists["files_omitted"] = [file.name for file in envelope.files_omitted]
    parts += [f"{name}={brief(value)}" for name, value in (*rest.items(), *lists.items()) if value]
    return inert(f"Envelope({', '.join(parts)})")


def explain(envelope: Envelope) -> str:
    if not (error := envelope.error):
        return "the run was not seen to complete"
    lines = [": ".join(filter(None, (error.error_type, error.exception, error.message)))]
    if error.traceback:
        lines.append(error.traceback.rstrip())
    if error.hint:
        lines.append(f"hint: {error.hint}")
    return inert("\n".join(lines))


def _text(text: str, style: str = "") -> str:
    if len(text) > _MAX_TEXT:
        text = (
            f"{text[: _MAX_TEXT // 2]}\n[{len(text) - _MAX_TEXT} characters are not shown]\n{text[-_MAX_TEXT // 2 :]}"
        )
    return f'<pre style="white-space:pre-wrap;{style}">{html.escape(text)}</pre>' if text else ""


def _picture(mime: str, data: str) -> str:
    return f'<img style="max-width:100%" src="data:{mime};base64,{html.escape(data)}">'


def _output(output: Output) -> str:
    if output.mime in _PICTURES:
        return _picture(output.mime, output.data)
    if output.mime == "image/svg+xml":
        import base64

        # As an image, SVG runs no script and loads nothing.
        return _picture(output.mime, base64.b64encode(output.data.encode()).decode())
    if output.mime == "text/html":
        style = "width:100%;height:24em;border:0;resize:vertical;background:white"
        return f'<iframe sandbox="" style="{style}" srcdoc="{html.escape(_FRAME_HEAD + output.data)}"></iframe>'
    is_text = output.mime.startswith("text/") or output.mime.endswith(("json", "xml"))
    return _text(output.data if is_text else f"[{output.mime}]")


def _cells(tag: str, values: Any) -> str:
    texts = (value[:200] if isinstance(value, str) else _cell_text(value) for value in values)
    # In <code>, a notebook does not typeset what looks like TeX.
    return "".join(f'<{tag}><code style="all:unset">{html.escape(text)}</code></{tag}>' for text in texts)


def _cell_text(value: object) -> str:
    return brief(value) if isinstance(value, int | list | tuple | dict | set | frozenset | bytes) else str(value)[:200]


def _table(table: Any) -> str:
    """Written here, since pandas can be set not to escape."""
    if isinstance(table, _tags.Table):
        columns, index, rows = table.get("columns") or [], table.get("index"), table["rows"]
    else:
        columns, index = table.columns, table.index
        rows = list(table.iloc[:_MAX_ROWS, :_MAX_COLUMNS].itertuples(index=False, name=None))
    index = range(len(rows)) if index is None else index
    lines = [_cells("th", ["", *columns[:_MAX_COLUMNS]])]
    for label, row in zip(index[:_MAX_ROWS], rows, strict=False):
        lines.append(_cells("th", [label]) + _cells("td", row[:_MAX_COLUMNS]))
    is_cut = len(index) > _MAX_ROWS or len(columns) > _MAX_COLUMNS
    size = f"<p>{len(index)} rows, {len(columns)} columns</p>" if is_cut else ""
    return f'<table class="dataframe"><tr>{"</tr><tr>".join(lines)}</tr></table>{size}'


def page(envelope: Envelope) -> str:
    parts = [_text(envelope.stdout), _text(envelope.stderr, "color:#b45309"), *map(_output, envelope.outputs)]
    if envelope.error:
        parts.append(_text(explain(envelope), "color:#dc2626"))
    elif isinstance(envelope.result, _tags.Table) or _tags.is_a(envelope.result, "pandas", "DataFrame"):
        parts.append(_table(envelope.result))
    elif envelope.result is not None or not any(parts):
        parts.append(_text(brief(envelope.result)))
    if envelope.files:
        parts.append(_text(f"files: {brief(list(envelope.files))}"))
    if envelope.files_omitted:
        parts.append(_text(f"files omitted: {brief([file.name for file in envelope.files_omitted])}"))
    return f"<div>{''.join(parts)}</div>"
