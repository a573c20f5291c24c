"""Carries the calls and displays of forked processes. Only the first process uses the channel, so no reply can reach
the wrong one, and a child that is killed in the middle of a frame spoils nothing.

A child that needs the host sends one end of a new socket pair through the door, which all of them inherit. The thread
that serves them is started only then, by a signal: it counts against `max_processes`, and makes fork() warn.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import os
import select
import sys

from cloche import _channel, _values
from cloche._native import link

_KNOCK = _signal.SIGURG  # which a process ignores by default
_KNOCK_AGAIN_MS = 50
_WELCOME = b"+"

_door, _porch = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_DGRAM)
_first_process = os.getpid()
_running = _thread.allocate_lock()


class _Child:
    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.received = bytearray()
        self.replies = [memoryview(_WELCOME)]

    def call(self, head: bytes, body: bytes) -> None:
        number, _, members = head[:-1].partition(b",")

        def deliver(reply: link.Reply) -> None:
            text = _values.encode({"id": int(number.partition(b":")[2]), **reply[0]})
            self.replies.append(memoryview(_channel.pair(_channel.REPLY, text, reply[1])))
            _wake()

        if members == link.CATCH_UP:
            deliver(({}, b""))
        else:
            link.start(members, body, deliver)

    def serve(self, events: int) -> bool:
        """False once the child has gone."""
        try:
            if events == select.POLLOUT:
                self.replies[0] = self.replies[0][os.write(self.descriptor, self.replies[0]) :]
                if not self.replies[0]:
                    del self.replies[0]
                return True
            data = os.read(self.descriptor, 65536)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        self.received += data
        while frame := _channel.take(self.received):
            if frame[0] == _channel.CALL:
                self.call(*_channel.fields(frame[1]))
            else:
                link.send(_channel.frame(*frame))
        return bool(data)


_children: dict[int, _Child] = {}


def _wake() -> None:
    try:
        _porch.send(b"!", _socket.MSG_DONTWAIT)
    except BlockingIOError:  # it has enough to wake it
        return


def _admit(flags: int = 0) -> list[int]:
    attached = _door.recvmsg(1, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC | flags)[1]
    return [int.from_bytes(data, sys.byteorder) for _, _, data in attached if data]


def _serve() -> None:
    while True:
        poll = select.poll()
        poll.register(_door, select.POLLIN)
        if link.line.waiting:
            poll.register(link.line.descriptor, select.POLLIN)
        for child in _children.values():
            poll.register(child.descriptor, select.POLLIN | (select.POLLOUT if child.replies else 0))
        for descriptor, events in poll.poll():
            if descriptor == _door.fileno():
                _children.update({new: _Child(new) for new in _admit()})
            elif descriptor not in _children:
                link.line.read_if_ready()
            elif not _children[descriptor].serve(events):
                os.close(_children.pop(descriptor).descriptor)


def _start(*_signal_details: object) -> None:
    if link.is_child or not _running.acquire(False):
        return
    try:
        _thread.start_new_thread(_serve, ())
    except RuntimeError:
        try:
            while True:
                for descriptor in _admit(_socket.MSG_DONTWAIT):
                    os.close(descriptor)
        except BlockingIOError:
            _running.release()


def _connect() -> int:
    ours, theirs = _socket.socketpair()
    _porch.sendmsg([b"?"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, theirs.fileno().to_bytes(4, sys.byteorder))])
    theirs.close()
    poll = select.poll()
    poll.register(ours, select.POLLIN)
    # A signal that comes just before the first process blocks is not acted on until the next one.
    os.kill(_first_process, _KNOCK)
    while not poll.poll(_KNOCK_AGAIN_MS):
        os.kill(_first_process, _KNOCK)
    ours.setblocking(True)
    if ours.recv(1) != _WELCOME:
        ours.close()
        raise RuntimeError("can't start new thread")
    return ours.detach()


def leave_parent() -> None:
    """In a new child: let go of what is the parent's."""
    for descriptor in (link.line.descriptor, *_children):
        if descriptor >= 0:
            os.close(descriptor)
    _children.clear()
    link.line = link.Line(_connect)


def count_threads() -> int:
    return int(_running.locked())


def close_door() -> None:
    """In a copy of the sandbox, which has no thread here and must not share the door."""
    for descriptor in _children:
        os.close(descriptor)
    _door.close()
    _porch.close()
    _signal.signal(_KNOCK, _signal.SIG_DFL)
    del sys.modules[__name__]


def open_door() -> None:
    """Before the first fork."""
    _door.setblocking(True)
    _porch.setblocking(True)
    try:
        _signal.signal(_KNOCK, _start)
    except ValueError:  # only the main thread may set a handler
        _start()
