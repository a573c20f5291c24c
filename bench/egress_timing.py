"""Prints rates and times to an HTTPS server on loopback, from a sandbox and from outside in turn."""

import contextlib
import importlib
import multiprocessing
import os
import socket
import ssl
import subprocess
import sys
import threading
from typing import Any

cloche: Any = importlib.import_module("cloche")

MEGABYTE = 1 << 20
MEGABYTES = 1024
REQUESTS = 3000
CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost"

KEPT = f"""
import socket, ssl, statistics, sys, time
line = socket.create_connection(("localhost", int(sys.argv[1])))
line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
line = ssl.create_default_context().wrap_socket(line, server_hostname="localhost")
times = []
for _ in range({REQUESTS}):
    start = time.perf_counter()
    line.sendall(b"GET /small HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n")
    while not line.recv(4096).endswith(b"done"):
        pass
    times.append(time.perf_counter() - start)
print(statistics.median(times) * 1000)
"""


def answer(line: ssl.SSLSocket) -> None:
    piece = os.urandom(MEGABYTE)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with line, contextlib.suppress(OSError):
        while request := line.recv(4096):
            is_large = request.startswith(b"GET /large")
            size, body = (MEGABYTES * MEGABYTE, b"") if is_large else (4, b"done")
            line.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (size, body))
            for _ in range(MEGABYTES * is_large):
                line.sendall(piece)


def serve(listener: socket.socket) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("site.pem", "site.key")
    while True:
        threading.Thread(target=answer, args=[tls.wrap_socket(listener.accept()[0], server_side=True)]).start()


def measure(port: int, turns: int) -> None:
    host = f"localhost:{port}"
    download = ["curl", "-fsS", "-o", "/dev/null", "-w", "%{speed_download}", f"https://{host}/large"]
    kept = ["python3", "-c", KEPT, str(port)]
    limits = {"max_received": "1000GB", "max_requests": 10**6, "requests_per_second": 10**6, "timeout": 60, "cpu": 60}
    with open("secret.toml", "w") as policy:
        policy.write(f'secrets.KEY = {{ from_env = "BENCH_KEY", hosts = ["{host}"] }}')
    with (
        cloche.Sandbox(engine="process", allowed_hosts=[host], **limits) as plain,
        cloche.Sandbox(engine="process", allowed_hosts=[host], policy="secret.toml", **limits) as scrubbed,
    ):
        for command in [download, kept] * turns:
            for box in plain, scrubbed:
                print(box.exec(command).check().stdout)
            print(subprocess.check_output(command, text=True))


def main() -> None:
    subprocess.run(f"{CERTIFICATE} -keyout site.key -out site.pem".split(), check=True, capture_output=True)
    roots = os.path.abspath("site.pem")
    os.environ.update(SSL_CERT_FILE=roots, CURL_CA_BUNDLE=roots, BENCH_KEY=f"sk-{os.urandom(24).hex()}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.get_context("fork").Process(target=serve, args=[listener], daemon=True).start()
        measure(listener.getsockname()[1], int(sys.argv[1]))


if __name__ == "__main__":
    main()
