"""What a server charges for a live sandbox between its calls, and how it ends one that no request is using."""

import time
from pathlib import Path

import pytest

from serving import FOREVER, answer_on
from support import descendants, is_gone, wait_until

MEGABYTE = 2**20
POLICY = 'engine = "process"\nram = "100MB"\ndisk = "50MB"\nbackground = true\n'
WHOLE = 158 * MEGABYTE


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


def test_a_sandbox_that_is_awake_is_charged_all_that_it_may_grow_to(start_server):
    client = start_server("--max-memory", "250MB", "--share", 100).client(POLICY)
    box = client.open()
    assert client.metric("memory_bytes") == WHOLE
    with client.stream(f"{box}/runs", {"code": FOREVER}):
        assert client.metric("memory_bytes") == WHOLE
    assert client.post("/v1/sandboxes", {}).refusal == (429, "busy")
    client.delete(box).expect(200)
    assert client.metric("memory_bytes") == 0


def test_a_sandbox_without_its_interpreter_is_still_charged_for_its_files(server):
    client = server.client(POLICY)
    box = client.open(background=False)
    lost = client.run("import os; open('a', 'wb').write(b'a' * 30 * 2**20); os._exit(1)", box)
    assert lost["execution"]["state"] == "lost"
    assert 30 * MEGABYTE < client.metric("memory_bytes") < WHOLE


def test_a_call_that_is_denied_more_ram_does_not_raise_the_charge(server):
    client = server.client(POLICY)
    box = client.open()
    assert client.post(f"{box}/runs", {"code": "1", "ram": "8GB"}).refusal == (403, "denied")
    assert client.run("1", box)["success"]
    assert client.metric("memory_bytes") == WHOLE


def test_calls_that_wait_for_their_sandbox_count_against_the_queue(start_server):
    client = start_server("--max-queue", 1, "--share", 100).client()
    box = client.open(engine="wasm")
    with client.stream(f"{box}/runs", {"code": FOREVER}):
        waiting = client.send("POST", f"{box}/runs", {"code": "6 * 7"})
        client.await_metric("queued", 1)
        assert client.post(f"{box}/runs", {"code": "1"}).refusal == (429, "busy")
    with waiting:
        assert answer_on(waiting).expect(200)["result"] == 42
    assert client.metric("queued") == 0


@pytest.mark.parametrize("ending", ["revoked", "idle", "stopped"])
def test_what_runs_between_calls_ends_with_no_request_under_way(start_server, ending):
    server = start_server()
    root = server.client(POLICY)
    client = root.child()
    box = client.open(idle_timeout="3s" if ending == "idle" else "1h")
    client.run("import subprocess; child = subprocess.Popen(['sleep', '98765'], start_new_session=True)", box)
    (sleeper,) = [pid for pid in descendants(server.process.pid) if "98765" in command_of(pid)]
    if ending == "revoked":
        root.delete(f"/v1/tokens/{client.token_id}").expect(200)
    elif ending == "stopped":
        server.process.terminate()
    wait_until(lambda: is_gone(sleeper))
    if ending == "stopped":
        assert server.process.wait() == 0
    else:
        root.await_metric("sandboxes", 0)
        assert (root.metric("memory_bytes"), root.get(box).refusal) == (0, (410, "sandbox_gone"))


def test_a_reader_that_stalls_does_not_outlast_its_token(start_server):
    Path("marks").mkdir()
    root = start_server("--client-timeout", "30m").client(
        POLICY + 'timeout = "30m"\nmax_output = "128MB"\nallowed_files = ["marks:rw"]'
    )
    client, count = root.child(), Path("marks/count")
    code = "with open('marks/count', 'wb', 0) as count:\n  while count.write(b'.'): print('a' * 65536)"

    def is_stalled():
        before = count.stat().st_size
        time.sleep(0.3)
        return count.stat().st_size == before

    with client.stream(f"{client.open()}/runs", {"code": code}):
        wait_until(is_stalled)
        root.delete(f"/v1/tokens/{client.token_id}").expect(200)
        root.await_metric("sandboxes", 0)


def test_a_spawned_process_keeps_its_sandbox_charged_until_it_ends(server):
    client = server.client(POLICY)
    box = client.open(background=False)
    assert client.post(f"{box}/exec", {"command": "true"}).expect(200)["success"]
    assert client.metric("memory_bytes") < 40 * MEGABYTE
    for _ in range(2):
        client.post(f"{box}/processes", {"command": "until [ -e done ]; do sleep 0.1; done"}).expect(201)
    assert (client.metric("memory_bytes"), client.metric("jobs")) == (WHOLE, 0)
    client.put(f"{box}/files/done", b"").expect(204)
    wait_until(lambda: client.metric("memory_bytes") < 40 * MEGABYTE)


def test_what_the_server_keeps_for_spawned_processes_is_charged(start_server):
    client = start_server("--max-memory", "200MB", "--share", 100).client(POLICY)
    box = client.open()
    request = {"command": ["sleep", "600"], "stdin": "x" * 4 * MEGABYTE}
    statuses = [client.post(f"{box}/processes", request).status for _ in range(12)]
    assert (statuses[0], statuses[-1]) == (201, 429)
    assert WHOLE + 20 * MEGABYTE < client.metric("memory_bytes") <= 200 * MEGABYTE
    for process in client.get(f"{box}/processes").expect(200)["processes"]:
        client.post(f"{box}/processes/{process['id']}/kill").expect(204)
    client.await_metric("memory_bytes", WHOLE)


def test_processes_that_end_together_do_not_each_keep_the_same_large_file(server):
    client = server.client(POLICY)
    box = client.open()
    for _ in range(3):
        client.post(f"{box}/processes", {"command": "until [ -e done ]; do sleep 0.1; done"}).expect(201)
    client.run("import os; os.makedirs('output', exist_ok=True); open('output/a', 'w').write('a' * 17 * 2**20)", box)
    client.put(f"{box}/files/done", b"").expect(204)
    wait_until(lambda: not any(each["running"] for each in client.get(f"{box}/processes").json["processes"]))
    assert len(client.get(f"{box}/processes").json["processes"]) == 1
    # An envelope that has a receipt holds its files twice.
    client.await_metric("memory_bytes", WHOLE + 34 * MEGABYTE)
