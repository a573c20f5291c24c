"""The process that reads a server's HTTP: its confinement, and what its death costs."""

import contextlib
import errno
import os
import resource
import signal
import socket
from pathlib import Path

from test_e2b import WASM, keyed
from test_server_ports import POLICY, expose, open_box

from serving import FOREVER, answer_on, serving
from support import LIBEXEC, PATIENCE, cloche, is_gone, status_of, wait_until
from test_weaker import refuse

MEGABYTE = 2**20


def opened_by(pid):
    links = []
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(fd))
    return links


def sockets_of(pid):
    return {link for link in opened_by(pid) if link.startswith("socket:")}


def peak_memory(pid):
    return int(status_of(pid)["VmHWM"].split()[0]) * 1024


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: status_of(pid)["State"].startswith("Z"))


def test_the_gateway_is_confined_and_dies_with_the_server(server):
    assert server.client().get("/v1/sandboxes").status == 200
    (gateway,) = server.gateways()
    status = status_of(gateway)
    assert (status["NoNewPrivs"], int(status["CapEff"], 16), status["Threads"]) == ("1", 0, "1")
    assert int(status["Seccomp_filters"]) == int(status_of(server.process.pid)["Seccomp_filters"]) + 1
    assert Path(f"/proc/{gateway}/environ").read_bytes() == b""
    assert {link for link in opened_by(gateway) if link.startswith("/")} == {"/dev/null"}
    # Stopped, it cannot leave of its own accord.
    os.kill(gateway, signal.SIGSTOP)
    server.process.kill()
    server.process.wait(PATIENCE)
    try:
        wait_until(lambda: is_gone(gateway))
    except BaseException:
        os.kill(gateway, signal.SIGKILL)
        raise


def test_a_server_does_not_start_without_a_confined_gateway(tmp_path):
    bare = {"preexec_fn": lambda: refuse([("landlock_create_ruleset", errno.ENOSYS, 0)])}
    done = cloche("serve", "--listen", "0", **bare)
    assert (done.returncode, b"Landlock" in done.stderr, b"--allow-weaker" in done.stderr) == (125, True, True)
    assert b"listening" not in done.stderr
    with serving("--allow-weaker", **bare) as server:
        assert server.client().get("/v1/health").status == 200
    done = cloche("serve", "--listen", "0", env=os.environ | {"CLOCHE_LIBEXEC": str(tmp_path)})
    assert (done.returncode, b"cloche-gateway" in done.stderr) == (125, True)


def test_a_gateway_that_dies_costs_only_its_connections(server):
    client = server.client()
    box = client.open(engine="wasm")
    client.run("kept = 42", box)
    with server.connect() as idle, client.stream("/v1/runs", {"code": FOREVER, "engine": "wasm"}) as events:
        idle.sendall(client.encode("GET", "/v1/health"))
        assert answer_on(idle).status == 200
        (first,) = server.gateways()
        kill(first)
        assert list(events)[-1][1]["error"]["error_type"] == "cancelled"
        assert idle.recv(1) == b""
    assert client.run("kept", box)["result"] == 42
    (second,) = server.gateways()
    assert second != first
    client.await_metric("connections", 1)


def test_a_gateway_that_cannot_be_started_again_is_a_refusal_until_it_can(start_server, tmp_path):
    folder = tmp_path / "libexec"
    folder.mkdir()
    (link := folder / "cloche-gateway").symlink_to(LIBEXEC / "cloche-gateway")
    server = start_server(env=os.environ | {"CLOCHE_LIBEXEC": str(folder)})
    client = server.client()
    link.unlink()
    kill(*server.gateways())
    assert client.get("/v1/health").refusal == (503, "unavailable")
    link.symlink_to(LIBEXEC / "cloche-gateway")
    assert client.get("/v1/health").status == 200


def test_a_guests_answers_are_read_apart_from_tokens(server):
    client = server.client(POLICY)
    (clients,) = server.gateways()
    page = expose(client, open_box(client))
    assert page.get("/", page.keyed).body == b"guest"
    (guests,) = set(server.gateways()) - {clients}
    with server.connect() as kept:
        kept.sendall(client.encode("GET", "/v1/health"))
        assert answer_on(kept).status == 200
        wait_until(lambda: len(sockets_of(guests)) == 1)
        kill(guests)
        assert page.get("/", page.keyed).body == b"guest"
        kept.sendall(client.encode("GET", "/v1/health"))
        assert answer_on(kept).status == 200


def test_idle_clients_cost_no_thread_and_leave_nothing_behind(server):
    client = server.client()
    (gateway,) = server.gateways()
    assert client.get("/v1/health").status == 200
    client.await_metric("connections", 1)
    threads = int(status_of(server.process.pid)["Threads"])
    lines = [client.send("GET", "/v1/sandboxes") for _ in range(20)]
    assert {answer_on(line).status for line in lines} == {200}
    wait_until(lambda: int(status_of(server.process.pid)["Threads"]) <= threads)
    assert len(sockets_of(gateway)) > len(lines)
    for line in lines:
        line.close()
    wait_until(lambda: len(sockets_of(gateway)) == 1)


def test_idle_clients_cannot_use_up_the_descriptors(start_server):
    server = start_server(
        "--client-timeout", "100s", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    )
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(server.connect())
        assert server.client().run("6 * 7", engine="wasm")["result"] == 42


def test_the_gateway_keeps_little_of_a_body_or_of_requests_that_wait(server):
    client = server.client(WASM)
    box = keyed(client).create()
    (gateway,) = server.gateways()
    before = peak_memory(gateway)
    contents = b"\r\n--a" * 2 * MEGABYTE
    body = b'--ab\r\nContent-Disposition: form-data; filename="a"\r\n\r\n' + contents + b"\r\n--ab--"
    box.post("/files", body, headers={"Content-Type": "multipart/form-data; boundary=ab"}).expect(200)
    assert box.get("/files?path=a").body == contents
    with client.send("POST", "/v1/runs", {"code": FOREVER}) as line:
        line.settimeout(0.3)
        try:
            for _ in range(1000):
                line.sendall(client.encode("GET", "/v1/health") * 1000)
        except TimeoutError:
            line.shutdown(socket.SHUT_RDWR)
    assert peak_memory(gateway) < before + 2 * MEGABYTE


def test_a_body_in_parts_is_left_whole_for_other_routes(server):
    client = server.client()
    box = client.open(engine="wasm")
    body = b"--b\r\n\r\none\r\n--b--"
    put = client.encode("PUT", f"{box}/files/%61%2", body, {"Content-Type": "multipart/form-data; boundary=b"})
    with server.connect() as line, line.makefile("rb") as answers:
        line.sendall(put + client.encode("GET", f"{box}/files/a%252", headers={"Connection": "close"}))
        assert answers.read().endswith(b"\r\n\r\n" + body)
