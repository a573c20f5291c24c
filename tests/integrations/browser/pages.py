"""A static server for the runner's folder, under a strict policy, and a page that uses it."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import LIBEXEC, PATIENCE, ROOT

ASSETS = LIBEXEC / "browser"
POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'"
ISOLATION = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}
TYPES = {"js": "text/javascript", "html": "text/html"}

# How a guest waits for the page: on shared memory, by JSPI, or not at all.
MODES = ["isolated", "suspending", "plain"]
WITHOUT_JSPI = b"delete WebAssembly.Suspending; delete WebAssembly.promising;\n"

FILES = {
    "index.html": b'<!doctype html><script type="module" src="main.js"></script>',
    "main.js": b'import * as cloche from "./index.js"; Object.assign(window, cloche, { runner: new cloche.Runner() });',
}


def in_modes(*modes):
    return pytest.mark.parametrize("page", modes or MODES, indirect=True)


class Handler(BaseHTTPRequestHandler):
    """Serves /MODE/NAME from the runner's folder, and /FOLDER/PATH from the server's other folders."""

    def do_GET(self):
        _, place, name = (self.path + "/" * (self.path.count("/") < 2)).split("/", 2)
        name = name or "index.html"
        self.server.asked.append(self.path)
        path = self.server.folders.get(place, ASSETS) / name
        if place in MODES and name in FILES:
            body = FILES[name]
        elif path.is_file():
            body = WITHOUT_JSPI * (place == "plain" and name.endswith(".js")) + path.read_bytes()
        else:
            return self.answer(204 if place == "favicon.ico" else 404, "text/plain", b"")
        kind = TYPES.get(name.rpartition(".")[2], "application/octet-stream")
        return self.answer(200, kind, body, ISOLATION if place == "isolated" else {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(*self.server.on_post(self.path, self.headers, body))

    def answer(self, status, kind, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Security-Policy": POLICY, **dict(headers)}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving_folder():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.asked, server.folders = [], {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Visit:
    def __init__(self, browser, url):
        self.tab = browser.new_page()
        self.tab.set_default_timeout(PATIENCE * 1000)
        self.problems = []
        self.tab.on("pageerror", lambda error: self.problems.append(str(error)))
        self.tab.on("console", lambda message: "Security Policy" in message.text and self.problems.append(message.text))
        self.tab.goto(url)

    def script(self, body, given=None):
        """What an async function with this body returns. Its argument is `given`."""
        return self.tab.evaluate(
            f"""given => Promise.race([
                (async () => {{ {body} }})(),
                new Promise((_, reject) => setTimeout(reject, {PATIENCE * 1000}, new Error("no answer"))),
            ])""",
            given,
        )

    def ask(self, request, options="{}"):
        """The envelope for a request, both in their wire form. `options` is JavaScript."""
        return json.loads(self.script(f"return runner.runJson(given, {options})", json.dumps(request)))

    def run(self, code, language="python", options="{}", **fields):
        return self.ask({"code": code, "language": language, **fields}, options)


def plate(name, design):
    folder = ROOT / "examples/mounting-plate"
    files = {design: (folder / design).read_text()}
    return {"code": (folder / name).read_text(), "language": name.partition(".")[2], "files": files, "pure": True}


def relaying(host, page, client):
    """A function that runs a request in the page, which has its Rust compiled by the client's supervisor."""
    host.relayed = []

    def relay(path, headers, body):
        assert (path, headers["Authorization"]) == ("/cloche/v1/compile", f"Bearer {client.token}")
        host.relayed.append(json.loads(body))
        answer = client.post("/v1/compile", host.relayed[-1])
        return answer.status, answer.headers["Content-Type"], answer.body

    host.on_post = relay
    script = "const own = new Runner({ supervisor: given[0] }); return own.runJson(given[1]).finally(() => own.close())"
    supervisor = {"url": "/cloche", "token": client.token}
    return lambda request: json.loads(page.script(script, [supervisor, json.dumps(request)]))
