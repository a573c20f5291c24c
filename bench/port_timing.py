"""Prints rates through an exposed port and over plain loopback in turn, with the same server and client for both."""

import importlib
import socket
import subprocess
import sys
import time
from typing import Any

cloche: Any = importlib.import_module("cloche")

MEGABYTE = 1 << 20
MEGABYTES = 1024
ROUND_TRIPS = 5000
CONNECTIONS = 500

SERVER = f"""
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print(listener.getsockname()[1], flush=True)
piece = bytearray({MEGABYTE})
while True:
    with listener.accept()[0] as line:
        wish = line.recv(1)
        for _ in range({MEGABYTES} if wish == b"d" else 0):
            line.sendall(piece)
        while wish == b"u" and line.recv_into(piece):
            pass
        while wish == b"e" and (byte := line.recv(1)):
            line.sendall(byte)
"""


def connect(port: int, wish: bytes) -> socket.socket:
    line = socket.create_connection(("127.0.0.1", port))
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    line.sendall(wish)
    return line


def download(port: int) -> float:
    piece = bytearray(MEGABYTE)
    with connect(port, b"d") as line:
        return sum(iter(lambda: line.recv_into(piece), 0)) / MEGABYTE


def upload(port: int) -> float:
    piece = bytearray(MEGABYTE)
    with connect(port, b"u") as line:
        for _ in range(MEGABYTES):
            line.sendall(piece)
        line.shutdown(socket.SHUT_WR)
        line.recv(1)
    return MEGABYTES


def round_trips(port: int, count: int = ROUND_TRIPS) -> float:
    with connect(port, b"e") as line:
        return sum(line.send(b"x") and len(line.recv(1)) for _ in range(count))


def connections(port: int) -> float:
    return sum(round_trips(port, 1) for _ in range(CONNECTIONS))


def main() -> None:
    with (
        cloche.Sandbox(engine="process") as box,
        subprocess.Popen([sys.executable, "-c", SERVER, "0"], stdout=subprocess.PIPE) as plain,
    ):
        try:
            box.spawn(["python3", "-c", SERVER, "8000"])
            ports = [int(box.expose(8000).rpartition(":")[2]), int(next(iter(plain.stdout or ())))]
            for work in [download, upload, round_trips, connections] * int(sys.argv[1]):
                for port in ports:
                    start = time.perf_counter()
                    print(work(port) / (time.perf_counter() - start))
        finally:
            plain.kill()


if __name__ == "__main__":
    main()
