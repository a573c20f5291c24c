"""snapshot, restore and fork."""

import asyncio
import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from test_live import SAY, outcome

import cloche
from support import descendants, is_gone


@pytest.fixture(params=[("wasm", "python"), ("wasm", "js"), ("process", "python")], ids="-".join)
def kind(request):
    return dict(zip(["engine", "language"], request.param, strict=True))


@pytest.fixture
def say(kind):
    return lambda what, path="", text="": SAY[kind["language"]][what].replace("PATH", path).replace("TEXT", text)


@pytest.fixture
def box(kind, say):
    with cloche.Sandbox(**kind, ram="64MB", disk="8MB") as opened:
        opened.run(say("set")).check()
        opened.write_file("d/a", "first")
        yield opened


def test_a_fork_has_its_own_memory_and_files(box, say):
    box.write_file("/tmp/t", "first")
    with box.fork() as twin:
        twin.run(f"x += 10; {say('write', 'd/a', 'twin')}").check()
        box.run(f"x += 100; {say('write', '/tmp/t', 'box')}").check()
        seen = f"[x, {say('read', '/sandbox/d/a')}, {say('read', '/tmp/t')}]"
        assert [twin.run(seen).result, box.run(seen).result] == [[11, "twin", "first"], [101, "first", "box"]]
        assert (twin.read_file("d/a"), box.read_file("d/a"), twin.id != box.id) == (b"twin", b"first", True)
    assert box.run("x").result == 101


def test_a_snapshot_is_restored_any_number_of_times(box, say):
    for turn in range(80):
        saved = box.snapshot()
        for _ in range(2):
            box.run(f"x += 1000; {say('write', 'new', 'n')}").check()
            box.restore(saved)
        assert (box.run("x += 1; x").result, "new" in [entry["name"] for entry in box.list_files()]) == (
            turn + 2,
            False,
        )


def test_a_snapshot_brings_back_a_lost_state(box, say):
    saved = box.snapshot()
    assert outcome(box.run(say("grow"))) == ("memory_limit", "lost")
    box.restore(saved)
    assert (box.run("x").result, box.read_file("d/a")) == (1, b"first")


def test_copies_outlive_each_other(box, say):
    lost, kept = box.fork(), box.fork()
    answer = lost.run(say("grow"))
    teardown = "verified" if answer.execution.engine == "wasm" else "pending"
    assert (*outcome(answer), answer.execution.teardown) == ("memory_limit", "lost", teardown)
    box.close()
    assert (kept.fork().run("x").result, kept.read_file("d/a")) == (1, b"first")


@pytest.mark.parametrize("seed", [None, 7])
def test_copies_draw_different_random_numbers(kind, say, seed):
    with cloche.Sandbox(**kind, seed=seed) as box:
        box.run(say("random")).check()
        saved = box.snapshot()
        draws = [each.run(say("random")).result for each in (box.fork(), box.fork(), box)]
        for _ in range(2):
            box.restore(saved)
            draws.append(box.run(say("random")).result)
    assert len(set(draws) - {None}) == 5


def test_each_copy_has_the_whole_disk_and_no_more(box):
    box.write_file("big", bytes(5_000_000))
    for each in (box.fork(), box.fork(), box):
        each.write_file("more", bytes(2_000_000))
        with pytest.raises(OSError, match="No space"):
            each.write_file("too much", bytes(2_000_000))


def test_copies_are_called_from_many_threads(box):
    def count(step):
        with box.fork() as twin:
            return [twin.run(f"x += {step}; x").result for _ in range(20)][-1]

    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(count, range(10))) == [1 + 20 * step for step in range(10)]


def test_copies_share_their_mounts_and_tools(kind, say):
    os.mkdir("data")
    with (
        cloche.Sandbox(**kind, allowed_files=["data::in/data:rw"], tools={"one": lambda: 1}) as box,
        box.fork() as twin,
    ):
        twin.run(say("write", "in/data/a", "shared")).check()
        assert (box.run(say("read", "in/data/a")).result, Path("data/a").read_text()) == ("shared", "shared")
        assert twin.run("await call_tool('one')").result == 1


def test_a_snapshot_is_only_for_its_own_sandbox(box, kind):
    with cloche.Sandbox(**kind) as other, pytest.raises(cloche.RunError, match="another sandbox"):
        other.restore(box.snapshot())


def test_ten_continuations_of_a_dataframe():
    with cloche.Sandbox(engine="process") as box:
        box.run("import numpy as np, pandas as pd; frame = pd.DataFrame(np.ones((1_250_000, 10)))").check()
        tries = [box.fork() for _ in range(10)]
        sums = [twin.run(f"frame.iloc[0, 0] += {n}; frame[0].sum()").result for n, twin in enumerate(tries)]
        assert sums == [1_250_000 + n for n in range(10)]
        box.restore(tries[7].snapshot())
        for twin in tries:
            twin.close()
        assert box.run("frame.iloc[0, 0]").result == 8


@pytest.mark.parametrize(
    "code", ["threading.Thread(target=time.sleep, args=[600]).start()", "child = subprocess.Popen(['sleep', '600'])"]
)
def test_live_threads_or_children_refuse_a_fork(code):
    with cloche.Sandbox(engine="process") as box:
        box.run(f"import subprocess, threading, time; {code}").check()
        with pytest.raises(cloche.RunError, match=r"thread|processes"):
            box.fork()
        assert box.run("1").result == 1


def test_closing_a_copy_ends_its_processes_and_no_others():
    def sleepers():
        return [
            pid
            for pid in descendants(os.getpid())
            if not is_gone(pid) and Path(f"/proc/{pid}/comm").read_text() == "sleep\n"
        ]

    with cloche.Sandbox(engine="process") as box:
        twin = box.fork()
        for each in (box, twin, twin):
            each.exec("setsid -f sleep 600 > /dev/null 2>&1; sleep 0.2").check()
        time.sleep(0.1)
        assert len(sleepers()) == 3
        twin.close()
        assert len(sleepers()) == 1
    assert sleepers() == []


def test_a_cancelled_snapshot_leaves_no_twin():
    async def main():
        async with cloche.AsyncSandbox(engine="process") as box:
            await box.run("n = 0")
            for milliseconds in range(1, 13):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(box.snapshot(), milliseconds / 1000)
            return [(await box.run("n += 1; n")).result for _ in range(8)]

    assert asyncio.run(main()) == list(range(1, 9))


def test_a_copy_is_not_held_to_the_limit_of_another(box, kind):
    saved = box.snapshot()
    grow = "b'x' * 300_000_000" if kind["language"] == "python" else "new Uint8Array(300e6).fill(1)"
    box.run(f"x = {grow}; 0", ram="600MB").check()
    box.restore(saved)
    assert box.run("x").result == 1


def test_a_snapshot_outlives_a_copy_that_the_supervisor_kills():
    with cloche.Sandbox(engine="process") as box:
        box.run("x = 1").check()
        saved = box.snapshot()
        for rest in ["", "while True: pass"]:
            answer = box.run(f"import os; os.write(6, b'hello world')\n{rest}")
            assert (*outcome(answer), answer.execution.teardown) == ("crashed", "lost", "pending")
            box.restore(saved)
            assert box.run("x").result == 1


def test_a_restore_makes_room_for_itself():
    with cloche.Sandbox(engine="process", max_processes=8) as box:
        saved = box.snapshot()
        assert not box.run("import subprocess\nall = [subprocess.Popen(['sleep', '600']) for _ in range(9)]").success
        box.restore(saved)
        assert box.run("'subprocess' in globals()").result is False


def test_a_dead_snapshot_leaves_the_sandbox_as_it_was():
    with cloche.Sandbox(engine="process") as box:
        saved = box.snapshot()
        box.run("import os, time; x = 1; os.kill(-1, 9); time.sleep(0.1)").check()
        for _ in range(2):
            with pytest.raises(cloche.RunError) as raised:
                box.restore(saved)
            assert (raised.value.envelope.execution.state, box.run("x").result) == ("kept", 1)
