"""Servers for a sandbox to run, and clients of them."""

import hashlib
import socket
from urllib.parse import urlsplit

from support import PATIENCE

# serve(port, handler) starts one on a thread, and gives its listener.
SERVERS = r"""
import hashlib, socket, threading

def serve(port, handler, host="127.0.0.1"):
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    def answer(line):
        with line:
            try:
                handler(line)
            except OSError:
                pass
    def accept():
        try:
            while True:
                threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()
        except OSError:
            pass
    threading.Thread(target=accept, daemon=True).start()
    return listener

def echo(line):
    while data := line.recv(1 << 20):
        line.sendall(data)

def digest(line):
    line.sendall(b"hello")
    line.sendall(hashlib.sha256(line.makefile("rb").read()).digest())

def flood(line):
    while True:
        line.sendall(bytes(1 << 16))
"""


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), PATIENCE)


def rest_of(line):
    with line.makefile("rb") as stream:
        return stream.read()


def echoes(line, data=b"ping"):
    line.sendall(data)
    return line.recv(len(data), socket.MSG_WAITALL) == data


def digests(line, data):
    """The server speaks first, and again only after our half-close."""
    assert line.recv(5) == b"hello"
    line.sendall(data)
    line.shutdown(socket.SHUT_WR)
    return rest_of(line) == hashlib.sha256(data).digest()


def has_ended(line):
    """Waits for that."""
    try:
        return line.recv(1) == b""
    except ConnectionError:
        return True


def gets_nothing(url):
    try:
        with connect(url) as line:
            return not echoes(line)
    except ConnectionError:
        return True


def is_closed(url):
    """By the kernel's table, since connecting would be a use."""
    with open("/proc/net/tcp") as table:
        return f"0100007F:{urlsplit(url).port:04X} 00000000:0000 0A" not in table.read()
