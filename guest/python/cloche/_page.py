"""Summarises a web page for the host's fetch_url tool. The host runs this in a sandbox of its own."""

import codecs
import contextlib
import re
from html.parser import HTMLParser
from urllib.parse import urldefrag, urljoin, urlsplit

_HIDDEN = {"script", "style", "noscript", "template", "svg", "title", "iframe"}
_INLINE = {
    "a",
    "abbr",
    "b",
    "cite",
    "code",
    "em",
    "font",
    "i",
    "mark",
    "q",
    "s",
    "small",
    "span",
    "strong",
    "sub",
    "sup",
    "time",
    "u",
}
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_ENOUGH_TEXT = 16_000
_ENOUGH_LINKS = 500


def _decode(page: bytes, content_type: str) -> str:
    """By its mark, else its header, else its own <meta>, as a browser would."""
    labels = [encoding for mark, encoding in _MARKS.items() if page.startswith(mark)]
    labels += re.findall(r"""charset\s*=\s*["']?([\w:.-]+)""", content_type, re.IGNORECASE)
    labels += re.findall(
        r"""<meta[^>]{0,200}?charset\s*=\s*["']?([\w:.-]+)""", page[:4096].decode("latin-1"), re.IGNORECASE
    )
    for label in labels:
        with contextlib.suppress(LookupError, ValueError):
            return page.decode("cp1252" if codecs.lookup(label).name in ("iso8859-1", "ascii") else label, "replace")
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(page)
    except UnicodeDecodeError:
        return page.decode("cp1252", "replace")


class _Reader(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.base = url
        self.hidden: list[str] = []
        self.title = ""
        self.meta: dict[str, str] = {}
        self.links: dict[str, None] = {}
        self.parts: list[str] = []
        self.size = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag in _HIDDEN:
            self.hidden.append(tag)
        elif tag == "meta":
            self.meta.setdefault((values.get("property") or values.get("name", "")).lower(), values.get("content", ""))
        elif tag in ("a", "base") and values.get("href") and len(self.links) < _ENOUGH_LINKS:
            with contextlib.suppress(ValueError):
                link = urldefrag(urljoin(self.base, values["href"].strip())).url
                if tag == "base":
                    self.base = link
                elif not re.search(r"\s", link):
                    self.links[link] = None
        self.separate(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag in self.hidden:
            del self.hidden[self.hidden.index(tag) :]
        self.separate(tag)

    def separate(self, tag: str) -> None:
        if tag not in _INLINE:
            self.parts.append(" " if tag in ("td", "th") else "\n")

    def handle_data(self, data: str) -> None:
        if self.hidden == ["title"]:
            self.title += data
        elif not self.hidden:
            self.parts.append(re.sub(r"\s+", " ", data))
            self.size += len(data.strip())


def _tidy(text: str) -> str:
    lines = (" ".join(line.split()) for line in re.sub(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]", "", text).splitlines())
    return "\n".join(filter(None, lines))


def _take_apart(link: str) -> dict[str, object] | None:
    """For the host, which reads no URL."""
    try:
        parts = urlsplit(link)
        host, port = parts.hostname or "", parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (KeyError, ValueError):
        return None
    if parts.scheme not in ("http", "https"):
        return None
    host = f"[{host}]" if ":" in host else host
    return {"url": link, "scheme": parts.scheme, "host": host, "port": port, "path": parts.path or "/"}


def summarize(page: bytes, content_type: str, url: str) -> dict[str, object]:
    text = _decode(page, content_type)
    if "\0" in text[:1024]:
        return {"body": f"({len(page)} bytes that are not text)"}
    if "html" not in content_type.lower() and (content_type or not text.lstrip().startswith("<")):
        return {"body": _tidy(text[:_ENOUGH_TEXT])}
    reader = _Reader(url)
    for start in range(0, len(text), 16384):
        reader.feed(text[start : start + 16384])
        if reader.size > _ENOUGH_TEXT:
            break
    else:
        reader.close()
    return {
        "title": _tidy(reader.title) or _tidy(reader.meta.get("og:title", "")),
        "description": _tidy(reader.meta.get("description") or reader.meta.get("og:description", "")),
        "links": list(filter(None, map(_take_apart, reader.links))),
        "body": _tidy("".join(reader.parts))[:_ENOUGH_TEXT],
    }
