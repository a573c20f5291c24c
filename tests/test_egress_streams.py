"""No byte is lost, or left out of the record, however the two ends of a connection take their leave."""

import io
import json
import queue
import random
import re
import socket
import struct
import time
import zipfile

import pytest
from test_egress import serving

import cloche as sdk
from support import PATIENCE, result, run

pytestmark = pytest.mark.engines("process")

SIZE = 12_000_000


def read_head(handler):
    return b"".join(iter(handler.rfile.readline, b"\r\n"))


def count_slowly(handler, counts):
    """Slower than the guest, so that the buffers between them are full when that has finished."""
    count = 0
    while count < SIZE and (piece := handler.rfile.read1(1 << 16)):
        count += len(piece)
        time.sleep(0.01)
    counts.put(count)


@pytest.mark.parametrize("host_shuts_first", [False, True])
def test_a_raw_upload_is_whole_though_its_sandbox_ends_at_once(host_shuts_first):
    counts = queue.Queue()

    def take(handler):
        if host_shuts_first:
            handler.connection.shutdown(socket.SHUT_WR)
        count_slowly(handler, counts)

    with serving(take) as port:
        code = (
            f"import socket\nwith socket.create_connection(('127.0.0.1', {port})) as line: line.sendall(bytes({SIZE}))"
        )
        envelope = run(code, allowed_hosts=[f"tcp://127.0.0.1:{port}"], timeout="100s")
        assert counts.get(timeout=PATIENCE) == SIZE
    assert [(call["sent"], call.get("error")) for call in envelope["execution"]["host_requests"]] == [(SIZE, None)]


@pytest.mark.parametrize("on", ["wasm", "process"])
def test_a_body_is_whole_though_the_host_answers_first(on):
    counts = queue.Queue()

    def accept(handler):
        read_head(handler)
        handler.wfile.write(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
        count_slowly(handler, counts)

    with serving(accept) as port:
        code = f"import urllib.request as web; web.urlopen('http://127.0.0.1:{port}/', bytes({SIZE})).status"
        assert result(code, engine=on, allowed_hosts=[f"127.0.0.1:{port}"], timeout="100s") == 202
        assert counts.get(timeout=PATIENCE) == SIZE


def test_each_call_has_the_bytes_that_a_kept_connection_carried_in_it():
    def acknowledge(handler):
        for line in handler.rfile:
            if line.endswith(b"reset\n"):
                handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                handler.rfile.close()
                handler.connection.close()
                return
            handler.wfile.write(b"k")

    with serving(acknowledge) as port, sdk.Sandbox(engine="process", allowed_hosts=[f"tcp://127.0.0.1:{port}"]) as box:
        calls = [
            f"import socket; line = socket.create_connection(('127.0.0.1', {port})); line.send(b'\\n'); line.recv(1)",
            "line.sendall(bytes(99_999) + b'\\n'); line.recv(1)",
            "1",
            "line.sendall(b'reset\\n')\ntry: line.recv(1)\nexcept OSError: pass",
        ]
        records = [box.run(code).check()["execution"]["host_requests"] for code in calls]
    seen = [[(each["sent"], each["received"], bool(each.get("error"))) for each in some] for some in records]
    assert seen == [[(1, 1, False)], [(100_000, 1, False)], [], [(6, 0, True)]]


def test_connections_that_the_guest_has_closed_make_way():
    def greet(handler):
        handler.wfile.write(b"hi")
        handler.rfile.read()
        done.get(timeout=PATIENCE)

    done = queue.Queue()
    with serving(greet) as port:
        code = f"""import socket
def visit():
    with socket.create_connection(("127.0.0.1", {port})) as line: return line.recv(2) == b"hi"
sum(visit() for _ in range(300))"""
        limits = {"requests_per_second": 10_000, "timeout": "100s"}
        assert result(code, allowed_hosts=[f"tcp://127.0.0.1:{port}"], **limits) == 300
        for _ in range(300):
            done.put(None)


@pytest.mark.parametrize(("kind", "statuses"), [("octet-stream", "206 403 "), ("zip", "403 403 ")])
def test_a_zips_entry_is_checked_in_a_range_too(monkeypatch, kind, statuses):
    monkeypatch.setenv("REAL", key := "real-key-0f9a8b7c6d5e")
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("noise", random.Random(1).randbytes(20_000))
        archive.writestr("settings", f"{'pad ' * 50}{key}")
    whole = packed.getvalue()

    def send_part(handler):
        wanted = re.search(rb"bytes=(\d+)-(\d*)", read_head(handler))
        first, last = wanted.groups() if wanted else (0, None)
        part = whole[int(first) : int(last or len(whole)) + 1]
        place = f"bytes {int(first)}-{int(first) + len(part) - 1}/{len(whole)}"
        head = (
            f"HTTP/1.1 206 Part\r\nContent-Type: application/{kind}\r\nConnection: close"
            f"\r\nContent-Range: {place}\r\nContent-Length: {len(part)}\r\n\r\n"
        )
        handler.wfile.write(head.encode() + part)

    with serving(send_part) as port:
        hosts = json.dumps([f"127.0.0.1:{port}"])
        policy = f'allowed_hosts = {hosts}\nsecrets.KEY = {{ from_env = "REAL", hosts = {hosts} }}'
        script = (
            f"for part in 9000-9999 10000-; do curl -so /dev/null -w '%{{http_code}} ' -r $part 127.0.0.1:{port}; done"
        )
        assert run(script, "shell", policy=policy)["stdout"] == statuses


def test_an_underscore_does_not_bring_a_method_override_through(site):
    run(f"curl -sH 'X_HTTP_Method_Override: DELETE' -H 'X_Mine: 1' {site.url}", "shell", allowed_hosts=[site.host])
    assert [name for name in site.visits[0]["headers"] if "_" in name] == ["x_mine"]
