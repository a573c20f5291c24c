"""box.expose(), in this process and through a Client. test_server_ports.py has the routes, and a port's own origin."""

import asyncio
import contextlib
import os
import re
import select
import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from porting import SERVERS, connect, digests, echoes, gets_nothing, has_ended, is_closed, rest_of

import cloche
from support import PATIENCE, descendants, wait_until

pytestmark = pytest.mark.sdk


@pytest.fixture(params=["embedded", "client"])
def maker(request, start_server):
    if request.param == "embedded":
        yield cloche
        return
    server = start_server()
    with cloche.Client(server.address, server.client('ports = ["8000-8099"]\nbackground = true').token) as client:
        yield client


@contextlib.contextmanager
def serving(maker=cloche, code="serve(8000, echo)", engine="process", **settings):
    with maker.Sandbox(engine=engine, background=True, **settings) as box:
        box.run(f"{SERVERS}\n{code}\nNone").check()
        yield box


def refusal(function, *arguments, **keywords):
    with pytest.raises(cloche.RunError) as raised:
        function(*arguments, **keywords)
    return raised.value.envelope.error


def check_bytes(box):
    box.run("serve(8001, digest); serve(8002, echo, '::1'); serve(8003, flood); None").check()
    url = box.expose(8000)
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url)
    assert box.expose(8000) == url
    with connect(box.expose(8001)) as line:
        assert digests(line, os.urandom(3_000_000))
    with connect(box.expose(8002)) as line:
        assert echoes(line)
    with contextlib.ExitStack() as stack:
        unread = stack.enter_context(connect(box.expose(8003)))
        assert unread.recv(1) == b"\0"
        lines = [stack.enter_context(connect(url)) for _ in range(20)]
        assert all(echoes(line, b"%d" % number) for number, line in enumerate(lines))
        box.unexpose(8000)
        assert all(map(has_ended, lines))
        assert is_closed(url)
        assert unread.recv(1) == b"\0"
    url = box.expose(8000)
    with connect(url) as line:
        assert echoes(line)
        box.close()
        assert has_ended(line)
    assert is_closed(url)
    assert refusal(box.expose, 8000).error_type == "sandbox_gone"


def test_a_port_carries_bytes_until_it_or_its_sandbox_is_closed(maker):
    with serving(maker) as box:
        check_bytes(box)


@pytest.mark.usefixtures("machine")
def test_a_port_of_a_vm_does_the_same():
    with serving(engine="vm", allow_weaker=True, timeout=PATIENCE) as box:
        check_bytes(box)


def test_a_spawned_server_answers_and_its_url_outlasts_restarts(maker):
    with maker.Sandbox(engine="process") as box:
        box.write_file("index.html", "hello")
        server = box.spawn("exec python3 -m http.server 8000")
        url = box.expose(8000)

        def page():
            with urllib.request.urlopen(url + "/index.html", timeout=PATIENCE) as response:
                return response.read()

        assert page() == b"hello"
        box.restart()
        assert page() == b"hello"
        server.kill()
        server.wait(PATIENCE)
        assert gets_nothing(url)
        box.spawn("python3 -m http.server 8000")
        assert box.expose(8000) == url
        assert page() == b"hello"


def test_waiting_does_not_use_up_a_server_that_accepts_once_or_hold_up_other_calls(maker):
    async def main():
        async with maker.AsyncSandbox(engine="process", background=True) as box:
            waiting = asyncio.ensure_future(box.expose(8000, timeout=PATIENCE))
            never = asyncio.ensure_future(box.expose(8001, timeout=PATIENCE))
            await box.run(
                "import socket, threading; listener = socket.create_server(('', 8000))\n"
                "threading.Thread(target=lambda: listener.accept()[0].sendall(b'once')).start()"
            )
            with connect(await waiting) as line:
                assert rest_of(line) == b"once"
            await box.unexpose(8000)
            assert is_closed(waiting.result())
        with pytest.raises(cloche.RunError, match="closed"):
            await never

    asyncio.run(main())


def test_what_cannot_be_exposed_says_why():
    with cloche.Sandbox(engine="wasm") as box:
        assert refusal(box.expose, 8000).error_type == "unavailable"
    with cloche.Sandbox(engine="process", ports=["8000-8001"]) as box, ThreadPoolExecutor() as pool:
        for port in (0, 65536, -1, 80.5, "http", None, True):
            assert refusal(box.expose, port).error_type == "invalid_request"
        assert refusal(box.expose, 8000, "soon").error_type == "invalid_request"
        assert refusal(box.expose, 8002).error_type == "denied"
        assert box.run("1", ports=[8002]).error.error_type == "invalid_request"
        error = refusal(box.expose, 8000, timeout=0.05)
        assert error.error_type == "timeout"
        assert "frozen" in error.message
        assert re.search("spawn.*background", error.hint)

        box.run(f"{SERVERS}\nserve(8000, echo); None").check()
        with pytest.warns(RuntimeWarning, match="frozen"):
            url = box.expose(8000)
        call = pool.submit(box.run, "with socket.create_server(('', 8001)) as last: last.accept()[0].close()")
        with connect(url) as line:
            assert echoes(line)
        with connect(box.expose(8001)) as line:
            assert call.result().success
    with serving() as box:
        assert "port 8000" in refusal(box.expose, 3000, timeout=0).hint
    for ports in (8000, [0], ["9-8"], ["80-"], [65536], [[80]], [80] * 65):
        assert cloche.run("1", ports=ports).error.error_type == "invalid_request"


def test_urgent_data_does_not_jam_a_port():
    code = "serve(8000, lambda line: [line.send(b'a'), line.send(b'!', socket.MSG_OOB), line.send(b'b')])"
    with serving(code=code) as box, connect(box.expose(8000)) as line:
        assert rest_of(line) == b"ab"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_of_the_machine_cannot_use_a_port(maker):
    with serving(maker, "seen = []; serve(8000, lambda line: [seen.append(1), echo(line)])") as box:
        url = box.expose(8000)
        script = f"exec 3<>/dev/tcp/127.0.0.1/{url.rpartition(':')[2]}; echo ping >&3; head -n 1 <&3"

        def answer(**who):
            return subprocess.run(
                ["/bin/bash", "-c", script], capture_output=True, timeout=PATIENCE, check=False, **who
            )

        assert answer(user=54321, cwd="/").stdout == b""
        assert answer().stdout == b"ping\n"
        assert box.run("seen").result == [1]


def test_traffic_is_a_use_and_an_idle_sandbox_closes_its_ports():
    with serving(idle_timeout=2) as box:
        url = box.expose(8000)
        with connect(url) as line:
            deadline = os.times().elapsed + 3.5
            while os.times().elapsed < deadline:
                assert echoes(line)
                assert not socket_is_readable(line, 0.1)
            assert box.run("1").success
            assert has_ended(line)
        assert is_closed(url)
        assert box.run("1").error.error_type == "sandbox_gone"


def socket_is_readable(line, seconds):
    return select.select([line], [], [], seconds)[0]


def test_a_restore_or_the_sandboxs_death_ends_its_ports_and_their_thread():
    def threads():
        return len(os.listdir("/proc/self/task"))

    with cloche.Sandbox(engine="process", background=True) as box:
        saved = box.snapshot()
        box.run(f"{SERVERS}\nserve(8000, echo); None").check()
        before = threads()
        url = box.expose(8000)
        box.restore(saved)
        assert is_closed(url)
        wait_until(lambda: threads() <= before)

        box.run(f"{SERVERS}\nserve(8000, echo); None").check()
        url = box.expose(8000)
        for process in descendants(os.getpid()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        wait_until(lambda: is_closed(url) and threads() <= before)


def test_a_client_that_hangs_up_raises_no_sigpipe():
    program = f"""
import signal, socket, cloche
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
with cloche.Sandbox(engine="process", background=True) as box:
    box.run({SERVERS!r} + "serve(8000, flood); None").check()
    port = int(box.expose(8000).rpartition(":")[2])
    for _ in range(50):
        with socket.create_connection(("127.0.0.1", port)) as line:
            line.shutdown(socket.SHUT_WR)
            assert line.recv(1 << 20)
"""
    environment = os.environ | {"PYTHONPATH": str(Path(cloche.__file__).parent.parent)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=PATIENCE)
