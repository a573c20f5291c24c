import collections
import contextlib
import itertools
import json
import os
import re
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray

import cloche
from authority import approve, ask_json, await_approval, calls, enrol, pay, shop
from manual import blocks_under
from support import PATIENCE, ask, descendants, is_gone, lines_of, started
from support import cloche as command

pytestmark = pytest.mark.usefixtures("cluster")


def wait_until(condition):
    """Ray's processes are slow to start."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def kinds(answers):
    return [answer["error"] and answer["error"]["error_type"] for answer in answers]


def squares(count, pause=0.0):
    code = f"import time, cloche; time.sleep({pause}); cloche.input ** 2"
    return [{"id": n, "code": code, "input": n} for n in range(count)]


def assert_squares(answers, count):
    assert [(answer["id"], answer["result"]) for answer in answers] == [(n, n * n) for n in range(count)]


def raylet_of(node):
    return node.all_processes["raylet"][0].process.pid


def runtimes_on(node):
    """The actors beneath a node that have sandbox workers."""
    found = []
    for pid in descendants(raylet_of(node)):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::Runtime") and descendants(pid):
                found.append(pid)
    return found


def is_busy(pid):
    """Ray names the method that is running in the process's title."""
    return Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::Runtime.run")


def kill_node(cluster, node):
    """All at once, as when the machine is lost."""
    for pid in [raylet_of(node), *descendants(raylet_of(node))]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    cluster.remove_node(node, allow_graceful=False)


def test_ray_has_only_loopback():
    assert Path("/proc/net/route").read_text().splitlines()[1:] == []
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}


def test_each_node_keeps_one_warm_runtime(cluster):
    def work_until_all_are_warm():
        assert_squares(cloche.ray.map(squares(60, 0.02)), 60)
        return all(map(runtimes_on, cluster.worker_nodes))

    wait_until(work_until_all_are_warm)
    before = [runtimes_on(node) for node in cluster.worker_nodes]
    assert_squares(cloche.ray.map(squares(3000)), 3000)
    assert [runtimes_on(node) for node in cluster.worker_nodes] == before
    assert list(map(len, before)) == [1, 1]


def test_values_engines_and_defaults():
    value = {"bytes": b"\xff\n", "set": {1}, "big": 2**80, "text": "é\u2028\r\n"}
    requests = [
        {"code": "import cloche; cloche.input", "input": value},
        {"code": "cloche.input", "language": "js", "input": None},
        {"code": "import os, sqlite3; os.environ['A']", "env_variables": {"A": "b"}},
        {"code": "open('data/a').read()", "allowed_files": [f"{Path.cwd()}::data"]},
    ]
    Path("a").write_text("shared")
    answers = list(cloche.ray.map(requests, input=7))
    assert [answer.result for answer in answers] == [value, 7, "b", "shared"]
    assert answers[2].execution.engine == "process"
    assert list(cloche.ray.map([])) == []


def test_a_bad_request_keeps_its_place():
    requests = [{"id": 0, "cod": "1"}, "1", {"id": 2, "code": Path("a")}, {"id": 3, "file": "/etc/hostname"}, {}]
    requests += [{"id": 5, "code": "1", "allowed_files": 3, "env_variables": 3}, {"id": 6, "code": "1"}]
    answers = list(cloche.ray.map(requests))
    assert kinds(answers) == ["invalid_request"] * 6 + [None]
    assert [answer.id for answer in answers] == [0, None, 2, 3, None, 5, 6]


def test_wrong_arguments_are_raised_at_once():
    for requests, keywords in [({"code": "1"}, {}), (1, {}), ([], {"policy": "p"}), ([], {"supervisor": "http://a"})]:
        with pytest.raises(TypeError):
            cloche.ray.map(requests, **keywords)
    with pytest.raises(ValueError, match="jobs"):
        cloche.ray.map([], jobs=0)


def test_an_error_of_the_source_comes_after_the_earlier_answers():
    answers = cloche.ray.map({"code": str(1 / n)} for n in (1, 2, 0))
    assert [next(answers).result, next(answers).result] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(answers)


def test_endless_requests_are_read_only_so_far_behind_a_slow_one():
    read = itertools.count()
    large = ({"code": "'x'.repeat(1 << 20)", "language": "js", "id": n} for n in read)
    with contextlib.closing(
        cloche.ray.map(itertools.chain([{"code": "import time; time.sleep(4)"}], large))
    ) as answers:
        assert next(answers).success
        assert next(read) < 1000
        assert [answer.id for answer in itertools.islice(answers, 5)] == [0, 1, 2, 3, 4]


def test_a_chunk_that_turns_slow_or_large_is_shared_out_again():
    large = [{"id": n, "code": "'x'.repeat(1 << 20)", "language": "js"} for n in range(12)]
    answers = list(cloche.ray.map([*squares(1500), *squares(12, 0.2), *large, *squares(50)]))
    assert [answer.id for answer in answers] == [*range(1500), *range(12), *range(12), *range(50)]
    assert kinds(answers) == [None] * len(answers)


def test_jobs_bounds_what_runs_at_once():
    code = "import time; start = time.time(); time.sleep(0.05); [start, time.time()]"
    spans = sorted(answer.result for answer in cloche.ray.map([{"code": code}] * 8, jobs=1))
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


def test_a_node_grants_nothing_that_has_an_effect(site):
    fetch = f"import urllib.request; urllib.request.urlopen({site.url!r})"
    write = "open('out/a', 'w')"
    requests = [{"code": fetch, "allowed_hosts": [site.url]}, {"code": fetch}, {"code": pay(1)}]
    requests += [{"code": write, "allowed_files": [f"{Path.cwd()}::out:{mode}"]} for mode in ("rw", "Read-Write")]
    requests += [{"code": write, "allowed_files": [{"path": Path.cwd(), "guest": "out", "mode": "RW"}]}]
    requests += [{"code": "1", "env_variables": ["HOME"]}, {"code": "1", "trust_file": True}]
    answers = list(cloche.ray.map(requests))
    assert kinds(answers) == ["denied"] * len(requests)
    assert "supervisor" in answers[0].error.hint
    assert (site.visits, os.listdir()) == ([], [])


def test_an_approval_is_asked_for_once(server):
    enrol()
    client = cloche.Client(server.address, server.client(shop(tool="")).token)
    with ThreadPoolExecutor() as pool:
        answers = pool.submit(list, cloche.ray.map([{"code": "1"}, {"code": pay(3)}, {"code": "2"}], supervisor=client))
        approve(await_approval()["id"])
        assert kinds(answers.result(PATIENCE)) == [None] * 3
    assert calls() == [{"amount": 3, "merchant": "acme"}]


def test_a_supervisors_refusal_is_that_requests_answer(server):
    requests = [{"id": "a", "code": pay(1)}, {"id": "b", "code": "1"}]
    answers = list(cloche.ray.map(requests, supervisor=cloche.Client(server.address, "wrong")))
    assert (kinds(answers), [answer.id for answer in answers]) == (["unauthorized", None], ["a", "b"])


def test_a_runtime_that_dies_is_made_again(cluster):
    answers = cloche.ray.map(squares(300, 0.01))
    first = list(itertools.islice(answers, 30))
    victims = [pid for node in cluster.worker_nodes for pid in runtimes_on(node)]
    for pid, number in zip(victims, [signal.SIGKILL, signal.SIGTERM], strict=False):
        os.kill(pid, number)
    assert victims
    assert_squares([*first, *answers], 300)


def test_losing_a_node_loses_no_answer_and_repeats_no_effect(cluster, server):
    """Every tenth request pays, and the cap allows 40 payments in all."""
    node = cluster.add_node(num_cpus=3)
    client = cloche.Client(server.address, server.client(shop('daily_cap = "40.00"')).token)
    has_killed = False

    def requests():
        """They go on until the node has been killed in the middle of a chunk."""
        for n in itertools.takewhile(lambda n: n < 500 or not has_killed, itertools.count()):
            paying = f"call_tool('pay', amount=1, merchant='acme', n={n})" if n % 10 == 0 else ""
            yield {"id": n, "code": f"import time; time.sleep(0.02)\n{paying}\n{n}"}

    answers, deadline = [], time.monotonic() + 2 * PATIENCE
    for answer in cloche.ray.map(requests(), supervisor=client):
        answers.append(answer)
        assert time.monotonic() < deadline
        if not has_killed and len(answers) % 20 == 0 and any(map(is_busy, runtimes_on(node))):
            kill_node(cluster, node)
            has_killed = True
    assert [answer.id for answer in answers] == list(range(max(len(answers), 500)))
    assert all(answer.result == answer.id for answer in answers if answer.id % 10)
    assert sorted(call["n"] for call in calls()) == [answer.id for answer in answers[::10] if answer.success]
    assert collections.Counter(kinds(answers[::10])) == {None: 40, "denied": len(answers[::10]) - 40}
    assert ask_json("wallet")[0]["spent"] == "40.00"


def test_the_snippet_in_the_docs():
    exec(blocks_under("batches.md", "On Ray")[0], {})


def without_usage(line):
    """And without the hint, in which a node names a request's field and the command its flag."""
    return re.sub(rb',"execution":.*|"(duration|cpu)_ms":[\d.]+|"hint":"(\\.|[^"])*"', b"", line)


def test_the_command_answers_as_a_local_batch_does(cluster):
    lines = ['{"id": 1.50, "code": "import cloche; cloche.input"}', "", "[", '{"id": "a,", "cod": 1}', "  "]
    lines += ['{"id": "\\",\\"success\\":", "code": "cloche.input", "language": "js", "input": 1e400}']
    lines += ['{"code": "print(input())", "input": null, "tests": [{"stdin": "é", "expect_stdout": "e"}]}']
    lines += ['{"code": "1", "language": "shell", "engine": "wasm"}', json.dumps({"code": f"len('{'x' * 10**6}')"})]
    Path("requests").write_text("\r\n".join(lines), encoding="utf-16")
    Path("ray.py").write_text("raise SystemExit('the current folder was imported from')")
    local, remote = (command("batch", "requests", "--input", "[7]", *more) for more in ([], ["--ray", cluster.address]))
    assert (remote.returncode, remote.stderr) == (0, b"")
    assert list(map(without_usage, remote.stdout.splitlines())) == list(map(without_usage, local.stdout.splitlines()))
    assert remote.stdout.count(b"\n") == 7


def test_the_command_answers_a_line_at_a_time_and_refers_effects(cluster, server, site):
    token = server.client(f"allowed_hosts = [{site.url!r}]\n{shop()}").token
    flags = ["--ray", cluster.address, "--supervisor", server.address]
    with started("batch", "-", *flags, env=os.environ | {"CLOCHE_TOKEN": token}) as process:
        assert ask(process, {"code": "6 * 7"})["result"] == 42
        caught = f"try: paid = {pay(2)}\nexcept PermissionError: paid = None\npaid"
        assert ask(process, {"code": caught})["result"] == {"amount": 2, "merchant": "acme"}
        assert ask(process, {"code": f"(await fetch({site.url!r})).status", "language": "js"})["result"] == 200
        assert kinds([ask(process, {"code": "1", "env_variables": ["HOME"]})]) == ["denied"]
        process.stdin.write(b'{"code": "1", "allowed_\\u0068osts": ["127.0.0.1:1"]}\n')
        process.stdin.flush()
        assert b"the policy does not grant" in process.stdout.readline()
        driver = descendants(process.pid)
    wait_until(lambda: all(map(is_gone, driver)))
    assert (len(calls()), len(site.visits), len(driver)) == (1, 1, 1)


def test_the_command_goes_on_after_an_interruption_and_a_lost_node(cluster):
    def answered():
        return Path("answers").read_bytes().count(b"\n") if Path("answers").exists() else 0

    def send_more():
        """There is always work left, however long the node takes to start."""
        nonlocal sent
        while sent < answered() + 100:
            process.stdin.write(lines_of(*squares(sent + 100, 0.02)[sent:]).encode())
            process.stdin.flush()
            sent += 100

    words = ["batch", "-", "--ray", cluster.address, "--output", "answers", "--resume"]
    with started(*words) as process:
        sent = 0
        wait_until(lambda: send_more() or answered())
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
        assert b"go on with --resume" in process.stderr.read()
    node = cluster.add_node(num_cpus=2)
    with started(*words) as process:
        sent = 0
        wait_until(lambda: send_more() or any(map(is_busy, runtimes_on(node))))
        kill_node(cluster, node)
        said = process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 0, said
    assert_squares(map(json.loads, Path("answers").read_text().splitlines()), sent)


def test_a_driver_that_dies_fails_the_command(cluster):
    with started("batch", "-", "--ray", cluster.address) as process:
        wait_until(lambda: descendants(process.pid))
        os.kill(descendants(process.pid)[0], signal.SIGKILL)
        assert process.wait(PATIENCE) == 125
        assert b"before every line was answered" in process.stderr.read()


def test_an_address_with_no_cluster_is_told():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = command("batch", "-", "--ray", f"127.0.0.1:{closed.getsockname()[1]}", stdin='{"code": "1"}')
    assert (done.returncode, done.stdout) == (125, b"")
    assert done.stderr.startswith(b"cloche: cannot reach Ray at 127.0.0.1:")


def test_a_node_with_another_version_is_told(monkeypatch):
    monkeypatch.setattr(sys.modules[cloche.ray.Stream.__module__], "__version__", "0.0.1")
    with pytest.raises(cloche.RunError, match=r"a node has cloche .*, and the caller 0\.0\.1"):
        list(cloche.ray.map([{"code": "1"}]))
