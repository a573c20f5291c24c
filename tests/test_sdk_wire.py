"""What each SDK's Client does when the other end is not a sound supervisor. The library is never loaded."""

import contextlib
import json
import socket
import ssl
import subprocess
import sys
import threading
from queue import SimpleQueue

import pytest

from cloche._envelope import blank
from sites import Site
from support import PATIENCE, ROOT

pytestmark = pytest.mark.sdk

TOKEN = "cloche_notarealsecret"
# Each line of input is an order, and the answer is a line of JSON. Node's event loop stands still in between.
PROGRAMS = {
    "python": """
import cloche, json, sys
client = cloche.Client(sys.argv[1])
for order in sys.stdin:
    heard = []
    try:
        if order == "list\\n": r = {"result": client.list_sandboxes(), "error": None}
        else: r = client.run("1", id=7, on_stdout=heard.append if order == "stream\\n" else None)
    except cloche.RunError as error: r = error.envelope
    print(json.dumps({"id": r.get("id"), "result": r["result"], "heard": heard, "shown": repr([client, vars(client), r]), **(r["error"] or {})}), flush=True)
""",
    "node": """
const client = new (require(process.env.PACKAGE).Client)(process.argv[1]);
const fs = require("fs"), line = Buffer.alloc(99);
(async () => { for (let size; (size = fs.readSync(0, line));) {
  const order = line.toString("utf8", 0, size).trim(), heard = [];
  const r = order === "list" ? await client.listSandboxes().then((result) => ({ result }), (error) => error.envelope)
    : await client.run("1", { id: 7, onStdout: order === "stream" ? (text) => heard.push(text) : null });
  const shown = require("util").inspect([client, r], { showHidden: true, depth: 9 });
  fs.writeSync(1, JSON.stringify({ id: r.id, result: r.result, heard, shown, error_type: r.error?.errorType, ...r.error }) + "\\n");
} })();
""",
}
ENVELOPE = json.dumps(blank() | {"result": 1})


@pytest.fixture(params=PROGRAMS)
def connect(request, monkeypatch):
    monkeypatch.setenv("CLOCHE_TOKEN", TOKEN + "\n")
    monkeypatch.setenv("CLOCHE_LIBRARY", "/nowhere")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build/sdk/python"))
    monkeypatch.setenv("PACKAGE", str(ROOT / "build/sdk/typescript"))
    words = [sys.executable, "-c"] if request.param == "python" else ["node", "--no-warnings", "-e"]

    def start(url):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen([*words, PROGRAMS[request.param], url], **pipes))
        stack.callback(process.kill)
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        stack.callback(watchdog.cancel)

        def ask(order="run"):
            print(order, file=process.stdin, flush=True)
            line = process.stdout.readline()
            assert TOKEN not in line
            return {"error_type": None} | json.loads(line)

        return ask

    with contextlib.ExitStack() as stack:
        yield start


def reply(body=ENVELOPE, status=200, headers=""):
    return f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def stream(text):
    """In chunks of three bytes, which cut lines and characters."""
    data = text.encode()
    chunks = [data[at : at + 3] for at in range(0, len(data), 3)] + [b""]
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)


class Script:
    """Each list is the replies on one connection, which is then closed."""

    def __init__(self, *connections):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.requests, self.closed = [], SimpleQueue()
        threading.Thread(target=self.play, args=[connections], daemon=True).start()

    def play(self, connections):
        with self.listener:
            for number, replies in enumerate(connections):
                with self.listener.accept()[0] as line, line.makefile("rb") as reader:
                    for answer in replies:
                        head = b"".join(iter(lambda: reader.readline() or b"\r\n", b"\r\n")).decode().lower()
                        size = int(head.partition("content-length: ")[2].partition("\r")[0] or 0)
                        reader.read(size)
                        self.requests.append((number, head.partition(" http/")[0]))
                        line.sendall(answer)
                self.closed.put(number)


def test_a_connection_that_was_closed_while_idle_is_not_used(connect):
    script = Script([reply()], [reply()])
    ask = connect(script.url)
    assert ask()["result"] == 1
    script.closed.get(timeout=PATIENCE)
    assert ask()["result"] == 1


def test_a_run_that_may_have_started_is_never_sent_again_but_a_get_is(connect):
    listing = reply('{"sandboxes": []}')
    script = Script([reply(), b""], [listing, b""], [listing])
    ask = connect(script.url)
    assert ask()["result"] == 1
    lost = ask()
    assert (lost["error_type"], lost["id"]) == ("unavailable", 7)
    assert "may have been carried out" in lost["hint"]
    assert ask("list")["result"] == ask("list")["result"] == []
    assert script.requests == [(0, "post /v1/runs")] * 2 + [(number, "get /v1/sandboxes") for number in (1, 1, 2)]


def test_answers_that_are_not_a_supervisors(connect, site):
    closing = "Connection: close\r\n"
    refusal = json.dumps({"error": {"error_type": "busy", "message": "full", "hint": None}})
    cases = [
        (reply(refusal, 429, closing), "busy", "full"),
        (reply("", 307, f"{closing}Location: {site.url}/v1/runs\r\n"), "unavailable", "redirects are not followed"),
        (reply("<html>", 502, closing), "unavailable", "HTTP 502"),
        (reply("<html>", 413, closing), "invalid_request", "HTTP 413"),
        (reply("<html>", 200, closing), "unavailable", "not as a supervisor"),
        (reply("{}", 200, closing), "unavailable", "not as a supervisor"),
        (reply()[:-5], "unavailable", "cut short"),
        (b"SSH-2.0\r\n", "unavailable", "lost the connection"),
    ]
    script = Script(*([answer] for answer, _, _ in cases))
    ask = connect(script.url)
    for _, error_type, said in cases:
        answer = ask()
        assert (answer["error_type"], said in f"{answer['message']} {answer['hint']}") == (error_type, True), answer
    assert site.visits == []


def test_a_stream_in_pieces_and_one_without_a_result(connect):
    output = ': alive\n\nevent: approval\ndata: {}\n\nevent: stdout\r\ndata: {"text": "é\u2028😀"}\r\n\r\n'
    ask = connect(Script([stream(f"{output}event: result\ndata: {ENVELOPE}\n\n"), stream(output)]).url)
    whole, cut = ask("stream"), ask("stream")
    assert (whole["result"], cut["error_type"]) == (1, "unavailable")
    assert whole["heard"] == cut["heard"] == ["é\u2028😀"]


def test_nothing_listens(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for url in (f"http://127.0.0.1:{unused.getsockname()[1]}", "./none.sock"):
            answer = connect(url)()
            assert (answer["error_type"], "cloche serve" in answer["hint"]) == ("unavailable", True)


def test_https_is_verified_and_takes_a_prefix_and_no_proxy(connect, other, monkeypatch):
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout site.key -out site.pem"
    subprocess.run([*command.split(), "-addext", "subjectAltName=DNS:localhost"], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("site.pem", "site.key")
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name, value in {"NODE_USE_ENV_PROXY": "1", "NODE_TLS_REJECT_UNAUTHORIZED": "0", "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
    with Site(tls) as site:
        site.pages["/a/b/v1/runs"] = ("application/json", ENVELOPE.encode())
        url = f"https://localhost:{site.server_port}/a/b/"
        assert "certificate authority" in connect(url)()["hint"]
        for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
            monkeypatch.setenv(name, "site.pem")
        assert "host's name" in connect(url.replace("localhost", "127.0.0.1"))()["hint"]
        assert site.visits == []
        ask = connect(url)
        assert ask()["result"] == ask()["result"] == 1
        assert site.visits[0]["headers"]["authorization"] == f"Bearer {TOKEN}"
    assert other.visits == []
