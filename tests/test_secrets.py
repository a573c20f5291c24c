"""A host echoes the header that carries a secret, in the spellings that ordinary hosts have."""

import base64
import gzip
import html
import io
import json
import re
import sys
import zipfile
from urllib.parse import quote, quote_plus, unquote

import pytest

from sites import Pages
from support import result

SECRET = 'k3y/9"f1&zQ+\\n%41>>>???~-W7'
PLACEHOLDER = "cloche-secret-KEY-placeholder"
FILLER = "".join(f"{n:07}\n" for n in range(2000))
FETCH = """import cloche, os, urllib.error, urllib.request as web
def fetch(url, headers={}, data=None):
    try: answer = web.urlopen(web.Request(url, data, {"Authorization": "Bearer " + os.environ["KEY"], **headers}))
    except urllib.error.HTTPError as error: answer = error
    except OSError as error: return [None, {}, str(error)[::-1], ""]
    # Backwards, or the envelope's own scrubbing would hide what the guest saw.
    head = {name.lower(): value[::-1] for name, value in answer.headers.items()}
    return [answer.status, head, answer.read().decode("latin-1")[::-1], (answer.reason + " " + answer.url)[::-1]]
[fetch(*each) for each in cloche.input]"""


def b64(text, encode=base64.b64encode):
    return encode(text.encode("latin-1")).decode()


def unb64(text):
    return base64.b64decode(text.replace("-", "+").replace("_", "/") + "==").decode("latin-1")


def marks(form):
    return lambda text: re.sub(r"\W", lambda mark: form.format(ord(mark[0])), text)


def wide(encoding):
    return lambda text: text.encode(encoding).decode("latin-1"), lambda text: text.encode("latin-1").decode(encoding)


SPELLINGS = {
    "json": (json.dumps, json.loads),
    "go": (lambda text: json.dumps(text).replace("&", "\\u0026").replace(">", "\\u003E"), json.loads),
    "php": (lambda text: json.dumps(text).replace("/", "\\/"), json.loads),
    "unicode": (lambda text: '"' + "".join(f"\\u{ord(each):04x}" for each in text) + '"', json.loads),
    "url": (quote, unquote),
    "path": (lambda text: quote(text, "&+="), unquote),
    "form": (quote_plus, lambda text: unquote(text.replace("+", " "))),
    "lower": (lambda text: "".join(f"%{byte:02x}" for byte in text.encode()), unquote),
    "html": (html.escape, html.unescape),
    "decimal": (marks("&#{:03};"), html.unescape),
    "hex": (marks("&#X{:x};"), html.unescape),
    "named": (lambda text: html.escape(text).replace("/", "&sol;").replace("+", "&plus;"), html.unescape),
    "base64": (b64, unb64),
    "one": (lambda text: b64("a" + text), lambda text: unb64(text)[1:]),
    "two": (lambda text: b64("ab" + text, base64.urlsafe_b64encode).rstrip("="), lambda text: unb64(text)[2:]),
    "glued": (lambda text: "/path/" + b64(text), lambda text: unb64(text[6:])),
    "folded": (lambda text: re.sub("(?<=k3y)", "\n\t", text), lambda text: text.replace("\n\t", "")),
    "wrapped": (lambda text: "\r\n  ".join(re.findall(".{1,16}", b64(text))), unb64),
}
WIDE = {name: wide(name) for name in ("utf-16", "utf-16-be", "utf-32-le")}


class Echoes(Pages):
    """/spell/A/B is the header in the spelling A, inside B. /range/HOW has it amid other text."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.visits.append(self.headers)
        _, page, *words = self.path.split("/")
        text = self.headers.get("Authorization", "")
        status, reason, headers = 200, None, {}
        if page == "range":
            status, text = self.cut(FILLER + text + FILLER, words[0], headers)
        elif page == "upload":
            status, text, headers["Content-Range"] = 202, "", "bytes 0-0/9"
        elif page == "whole":
            headers |= {"Content-Range": f"bytes 0-{len(text) - 1}/{len(text)}", "Content-Encoding": "gzip"}
            text = gzip.compress(text.encode()).decode("latin-1")
        elif page == "page":
            text = "." * int(words[0]) + "<wbr>".join(map(html.escape, SECRET))
            headers["Content-Type"] = "text/html"
        for name in words if page in ("spell", "head", "away") else ():
            text = (SPELLINGS | WIDE)[name][0](text)
        if page == "head":
            reason = headers["X-Echo"] = text
        elif page == "away":
            status, headers["Location"] = 302, f"{self.server.other}/?{text}"
        self.send_response(status, reason)
        for name, value in (headers | {"Content-Length": len(text)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode("latin-1"))

    do_GET = do_POST = answer

    def cut(self, text, how, headers):
        if how == "gzip":
            text, headers["Content-Encoding"] = gzip.compress(text.encode(), 0).decode("latin-1"), "gzip"
        asked = re.search(r"(\d*)-(\d*)", self.headers.get("Range") or self.headers.get("X-Ms-Range", ""))
        if not asked and how != "always":
            return 200, text
        first, last = asked.groups() if asked else (0, len(FILLER) + 12)
        first, end = (int(first), int(last or len(text)) + 1) if first != "" else (len(text) - int(last), len(text))
        first, end = max(first, 0), min(end, len(text), first + 6000 if how == "capped" else len(text))
        if how not in ("silent", "careless"):
            headers["Content-Range"] = f"bytes {first}-{end - 1}/{'*' if how == 'endless' else len(text)}"
        return 200 if how == "careless" else 206, text[first:end]


@pytest.fixture
def policy(site, other, monkeypatch):
    site.RequestHandlerClass, site.other = Echoes, other.url
    monkeypatch.setenv("REAL", SECRET)
    hosts = f'allowed_hosts = ["{site.host}", "{other.host}"]\nmax_requests = 1000\nrequests_per_second = 1000\n'
    return hosts + f'secrets.KEY = {{ from_env = "REAL", hosts = ["{site.host}"] }}\n'


@pytest.fixture
def fetch(site, policy):
    def answers(*requests):
        seen = result(FETCH, policy=policy, input=[[site.url + path, *rest] for path, *rest in requests])
        return [(status, {k: v[::-1] for k, v in head.items()}, a[::-1], b[::-1]) for status, head, a, b in seen]

    return answers


def read(text, names):
    for name in reversed(names):
        text = (SPELLINGS | WIDE)[name][1](text)
    return text.rstrip("-")


def test_a_secret_is_scrubbed_in_each_spelling_and_in_one_inside_another(fetch):
    chains = [[name] for name in SPELLINGS | WIDE] + [
        [inner, outer] for inner in SPELLINGS for outer in SPELLINGS | WIDE
    ]
    chains += [["utf-16", "base64"], ["html", "go", "url"], ["json", "json", "json"], ["go", "wrapped", "php"]]
    for names, (_, _, body, _) in zip(chains, fetch(*(["/spell/" + "/".join(c)] for c in chains)), strict=True):
        assert read(body, names).startswith(f"Bearer {PLACEHOLDER}"), names


@pytest.mark.parametrize(
    ("secret", "echo"),
    [
        ("pässw€rd-🔑-long", json.dumps("pässw€rd-🔑-long")),
        ("pässw€rd-🔑-long", json.dumps("pässw€rd-🔑-long".encode().decode("latin-1"))),
        ("pässw€rd-🔑-long", "pässw€rd-🔑-long".encode("utf-16")),
        ("pässw€rd-🔑-long", "p&auml;ssw&#8364;rd-&#x1F511;-long"),
        ("Token abcdef-long", "no such token: abcdef-long"),
        (b64("ann:abcdef-long"), "who is ann:abcdef-long?"),
    ],
)
def test_other_shapes_of_secret(other, policy, monkeypatch, secret, echo):
    monkeypatch.setenv("REAL", secret)
    other.pages["/"] = ("text/plain", echo if isinstance(echo, bytes) else echo.encode())
    seen = bytes(result(f"import urllib.request as u; [*u.urlopen('{other.url}/').read()]", policy=policy))
    text = seen.replace(b"\0", b"").decode("latin-1")
    assert (PLACEHOLDER in text, "long" in text) == (True, False)


def test_what_is_no_echo_is_left_as_it_is(other, policy):
    almost = SECRET[:-1] + "8"
    page = "\n".join([SECRET[:-1], SECRET[1:], *(spell(almost) for spell, _ in (SPELLINGS | WIDE).values())])
    other.pages["/"] = ("text/plain", page.encode("latin-1"))
    code = f"import urllib.request as u; u.urlopen('{other.url}/').read().decode('latin-1')"
    assert result(code, policy=policy) == page


def test_no_header_reason_or_redirect_carries_an_echo(fetch, other):
    names = ["url", "lower", "base64", "two"]
    answers = fetch(*([f"/{page}/{name}"] for page in ("head", "away") for name in names))
    for name, (_, head, _, line), (_, _, _, end), visit in zip(names, answers, answers[4:], other.visits, strict=False):
        echoes = [head["x-echo"], line.split()[0], end.partition("?")[2], visit["path"].partition("?")[2]]
        assert [read(echo, [name]) for echo in echoes] == [f"Bearer {PLACEHOLDER}"] * 4
    assert len(other.visits) == len(names)


def test_a_range_is_served_as_asked_and_splits_no_secret(fetch):
    whole = FILLER + "Bearer " + "x" * len(SECRET) + FILLER
    at = len(FILLER) + 12
    spans = {
        "0-9": (0, 10),
        f"{at - 20}-{at}": (at - 20, at + 1),
        f"{at}-{at}": (at, at + 1),
        f"{at + 1}-": (at + 1, len(whole)),
        f"-{len(whole) - at}": (at, len(whole)),
        f"{len(whole) - 3}-99999": (len(whole) - 3, len(whole)),
    }
    asked = [(name, span) for name in ("Range", "X-Ms-Range") for span in spans]
    *answers, past = fetch(
        *(["/range/plain", {name: f"bytes={span}", "If-Range": '"a"'}] for name, span in asked),
        ["/range/plain", {"Range": f"bytes={len(whole)}-"}],
    )
    for (_, span), (status, head, body, _) in zip(asked, answers, strict=True):
        first, end = spans[span]
        assert (status, head["content-range"], body) == (206, f"bytes {first}-{end - 1}/{len(whole)}", whole[first:end])
    assert (past[0], past[1]["content-range"], past[2]) == (416, f"bytes */{len(whole)}", "")


def test_a_range_that_cannot_be_checked_gives_the_whole_or_an_error(fetch):
    at = len(FILLER) + 12
    wanted = {"Range": f"bytes=0-{at}"}
    *wholes, always, capped, endless = fetch(
        ["/range/silent", wanted],
        ["/range/careless", wanted],
        ["/range/careless", {"Range": f"bytes={at + 2000}-"}],
        ["/range/gzip", wanted],
        ["/range/plain", {"Range": f"bytes=0-{at},5-6"}],
        ["/range/plain", {"Range": f"rows=0-{at}"}],
        ["/range/plain", wanted, {"$cloche": "bytes", "value": "AA=="}],
        ["/range/always"],
        ["/range/capped", {"Range": f"bytes={at - 3200}-"}],
        ["/range/endless", wanted],
    )
    assert [(status, body) for status, _, body, _ in wholes] == [(200, f"{FILLER}Bearer {PLACEHOLDER}{FILLER}")] * 7
    assert (always[0], "cannot be checked" in always[2]) == (None, True)
    assert (capped[0], capped[2] in FILLER) == (206, True)
    assert (endless[0], endless[2]) == (206, FILLER + "Bearer xxxxxx")


def test_a_content_range_on_an_empty_or_whole_body_is_no_part(fetch):
    answers = fetch(["/upload", {}, {"$cloche": "bytes", "value": "AA=="}], ["/whole"])
    assert [(status, body) for status, _, body, _ in answers] == [(202, ""), (200, f"Bearer {PLACEHOLDER}")]


def test_a_range_to_another_host_is_sent_as_it_is(site, other, policy):
    policy = policy.replace(f'hosts = ["{site.host}"]', 'hosts = ["api.test"]')
    code = f"import urllib.request as u; u.urlopen(u.Request('{other.url}/', headers={{'Range': 'bytes=5-6'}})).status"
    assert (result(code, policy=policy), other.visits[0]["headers"]["range"]) == (200, "bytes=5-6")


def zipped(*contents):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, each in enumerate(contents):
            archive.writestr(str(number), each)
    return data.getvalue()


def test_an_archive_that_holds_a_secret_is_refused(site, fetch):
    site.RequestHandlerClass = Pages
    clean, echo = FILLER.encode(), b" " * (2**20 - 9) + quote(SECRET).encode()
    bodies = [gzip.compress(clean), zipped(clean, clean)]
    bodies += [gzip.compress(echo), gzip.compress(clean) + gzip.compress(echo), zipped(clean, echo)]
    site.pages = {f"/{number}": ("application/octet-stream", body) for number, body in enumerate(bodies)}
    answers = [body for _, _, body, _ in fetch(*([path] for path in site.pages))]
    assert [body.encode("latin-1") for body in answers[:2]] == bodies[:2]
    assert ["an archive with a secret" in body for body in answers[2:]] == [True] * 3


def test_fetch_url_does_not_cut_a_secret_that_markup_had_split(site, policy):
    code = "import cloche; [call_tool('fetch_url', url=url)[::-1] for url in cloche.input]"
    urls = [f"{site.url}/page/{count}" for count in (0, 8095)]
    records = [record[::-1] for record in result(code, policy=policy, input=urls)]
    assert PLACEHOLDER in records[0]
    assert re.search(r"\.cloche-s[a-z-]{0,8}$", records[1])


def test_a_tools_answer_and_its_complaint_are_scrubbed(policy):
    said = [quote(SECRET), b64(SECRET), {"$cloche": "bytes", "value": b64(f"<{SECRET}>")}]
    for name, source in {"says": f"print({json.dumps(said)!r})", "fails": f"exit({html.escape(SECRET)!r})"}.items():
        policy += f'tools.{name} = {{ command = {json.dumps([sys.executable, "-c", source])}, effect = "read" }}\n'
    code = """url, encoded, data = call_tool("says")
try: call_tool("fails")
except Exception as error: complaint = str(error)
[text[::-1] for text in (url, encoded, data.decode(), complaint)]"""
    url, encoded, data, complaint = (text[::-1] for text in result(code, policy=policy))
    assert [url, read(encoded, ["base64"]), data.strip("<->"), complaint.split()[-1]] == [PLACEHOLDER] * 4
