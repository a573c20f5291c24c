"""Processes, terminals, ports and files in a live virtual machine. A machine is slow to start, so each test does much."""

import hashlib
import os
import socket
import urllib.parse
from pathlib import Path

import pytest
from machines import VM, monitors_of

import cloche
from support import PATIENCE, is_gone, wait_until

pytestmark = [pytest.mark.usefixtures("machine"), pytest.mark.sdk]

ECHO = """
import socket
with socket.create_server(("127.0.0.1", 7000)) as server:
    client, _ = server.accept()
    client.sendall(client.makefile("rb").read()[::-1])
    client.close()
"""


def read_until(process, text):
    seen = b""
    while text not in seen:
        more = process.read(timeout=PATIENCE)
        assert more, seen
        seen += more
    return seen


def test_a_machine_has_processes_terminals_and_files():
    with cloche.Sandbox(**VM) as box:
        (qemu,) = monitors_of(os.getpid())
        unread = box.spawn(["sleep", "600"])
        unread.write(bytes(300_000))

        shell = box.spawn(["bash", "--norc"], pty=True)
        shell.resize(120, 40)
        shell.write("stty size; seq 100 | less; ps ax; free -m; top -bn1; echo $((6 * 7))done\n")
        assert b"40 120" in read_until(shell, b"39\r\n")
        shell.write("q")
        seen = read_until(shell, b"42done")
        assert all(word in seen for word in (b"sleep 600", b"Mem:", b"Tasks:"))

        data = os.urandom(2_000_000)
        box.write_file("data", data)
        assert box.exec("sha256sum < data").stdout.split()[0] == hashlib.sha256(data).hexdigest()
        assert (box.read_file("data") == data) is True

        assert box.run("import os; os.kill(os.getpid(), 9)").execution.state == "lost"
        box.restart()
        assert box.run("len(open('data', 'rb').read())").result == len(data)
    assert is_gone(qemu)
    assert unread.wait(timeout=PATIENCE).error.error_type == "sandbox_gone"


def test_a_port_carries_much_and_a_half_close():
    data = os.urandom(2_000_000)
    with cloche.Sandbox(**VM) as box:
        echo = box.spawn(["python3", "-I", "-S", "-c", ECHO])
        address = urllib.parse.urlsplit(box.expose(7000))
        with socket.create_connection((address.hostname, address.port), PATIENCE) as client:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            assert (client.makefile("rb").read() == data[::-1]) is True
        assert echo.wait(timeout=PATIENCE).success


def test_a_busy_process_is_charged_to_total_cpu_and_not_to_a_run():
    with cloche.Sandbox(total_cpu="2s", **VM) as box:
        busy = box.spawn("while :; do :; done")
        beside = box.run(f"import os, time\nwhile os.path.exists('/proc/{busy.pid}'): time.sleep(0.2)", cpu="500ms")
        assert beside.error is None
        assert "total_cpu" in busy.wait(timeout=PATIENCE).error.message
        assert box.exec("while :; do :; done", cpu="200ms").error.error_type == "cpu_limit"


def test_changes_come_back_beside_a_process_and_at_the_end():
    Path("work").mkdir()
    with cloche.Sandbox(allowed_files=["work:rw"], disk="8MB", **VM) as box:
        churn = box.spawn("cd work; while :; do mkdir -p d/e; echo x >> log; echo x > d/e/f; rm -r d; done")
        for number in range(3):
            box.exec(f"echo > work/{number}").check()
            assert Path(f"work/{number}").exists()
        churn.kill()
        churn.wait(timeout=PATIENCE)

        box.exec("head -c 6000000 /dev/zero > work/big").check()
        assert Path("work/big").read_bytes().count(0) == 6_000_000
        assert not box.exec("head -c 6000000 /dev/zero > work/more").success
        box.remove("work/more")
        assert not Path("work/more").exists()

        read_until(box.spawn("echo late > work/last; echo written; sleep 600"), b"written")
        assert not Path("work/last").exists()
    assert Path("work/last").read_text() == "late\n"


def test_what_the_background_wrote_comes_back_as_the_sandbox_expires():
    Path("work").mkdir()
    with cloche.Sandbox(allowed_files=["work:rw"], background=True, idle_timeout="2s", **VM) as box:
        (qemu,) = monitors_of(os.getpid())
        assert not box.run("open('work/left', 'w').close(); 1 / 0").success
        wait_until(lambda: is_gone(qemu))
        assert os.listdir("work") == ["left"]
