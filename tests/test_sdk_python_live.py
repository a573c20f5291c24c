"""Sandbox, AsyncSandbox and arun()."""

import asyncio
import concurrent.futures
import gc
import os
import pickle
import threading
import weakref
from pathlib import Path

import pytest

import cloche
from support import descendants, is_gone, wait_until

pytestmark = pytest.mark.sdk

SPIN = "print('started', flush=True)\nwhile True: pass"


@pytest.mark.engines
def test_state_lasts_and_can_be_copied(engine):
    with cloche.Sandbox(engine=engine, idle_timeout=60, tools={"add": lambda a, b: a + b}) as box:
        box.run("x = call_tool('add', a=1, b=2)").check()
        saved = box.snapshot()
        twin = box.fork()
        box.run("x = 10").check()
        assert twin.run("call_tool('add', a=x, b=1)").result == 4
        box.restore(saved)
        assert box.run("x").result == 3
        assert box.id != twin.id
        assert box.id in repr(box)
        for thing in (box, saved):
            with pytest.raises(TypeError, match="cannot be pickled"):
                pickle.dumps(thing)
    assert box.run("x").error.error_type == "sandbox_gone"
    for use in (box.fork, box.snapshot, box.list_files, lambda: box.restore(saved)):
        with pytest.raises(cloche.RunError, match="sandbox_gone"):
            use()
    box.close()
    assert twin.run("x").result == 3


def test_a_sandbox_that_cannot_open_raises():
    with pytest.raises(cloche.RunError, match="invalid_request"):
        cloche.Sandbox(ram="lots")


@pytest.mark.engines
def test_files(engine):
    with cloche.Sandbox(engine=engine) as box:
        box.write_file(Path("a/text"), "é")
        box.write_file("a/empty", bytearray())
        assert (box.read_file("/sandbox/a/text"), box.read_file("a/empty")) == ("é".encode(), b"")
        assert sorted((entry.name, entry.type, entry["size"]) for entry in box.list_files("a")) == [
            ("empty", "file", 0),
            ("text", "file", 2),
        ]
        large = os.urandom(2**20) * 100
        box.write_file("large", large)
        assert box.read_file("large") == large
        with pytest.raises(FileNotFoundError, match="'missing'"):
            box.read_file("missing")
        with pytest.raises(IsADirectoryError):
            box.read_file("a")
        with pytest.raises(NotADirectoryError):
            box.list_files("a/text")
        with pytest.raises(ValueError, match="null"):
            box.read_file("a/text\0more")
        with pytest.raises(TypeError):
            box.write_file("number", 5)


def test_exec():
    with cloche.Sandbox() as box:
        box.write_file("in/a", "")
        lines = []
        r = box.exec("ls; cat; echo $A; exit 3", stdin=b"b\n", cwd=Path("in"), env={"A": "c"}, on_stdout=lines.append)
        assert (r.stdout, "".join(lines), r.execution.exit_code, r.success) == ("a\nb\nc\n", r.stdout, 3, False)
        assert box.exec(["echo", Path("$A")]).stdout == "$A\n"
        assert box.exec("sleep 60", timeout=0.05).error.error_type == "timeout"


def test_threads_take_turns_in_a_sandbox_and_overlap_in_runs():
    barrier = threading.Barrier(4, timeout=60)
    with cloche.Sandbox(engine="wasm") as box, concurrent.futures.ThreadPoolExecutor(4) as pool:
        box.run("n = 0").check()
        assert sorted(pool.map(lambda _: box.run("n += 1; n").result, range(40))) == list(range(1, 41))
        runs = pool.map(lambda _: cloche.run("call_tool('meet')", tools={"meet": barrier.wait}).result, range(4))
        assert sorted(runs) == [0, 1, 2, 3]


def test_a_tool_cannot_use_the_sandbox_that_waits_for_it():
    with cloche.Sandbox(engine="wasm", tools={"again": lambda: box.run("1").result}) as box:
        assert "waiting for it" in box.run("call_tool('again')").error.message


def test_a_tool_cannot_use_a_copy_that_shares_its_process():
    with cloche.Sandbox(engine="process", tools={"other": lambda: twin.run("1").check().result}) as box:
        twin = box.fork()
        assert "waiting for it" in box.run("call_tool('other')").error.message
    with cloche.Sandbox(engine="wasm", tools={"other": lambda: twin.run("1").check().result}) as box:
        twin = box.fork()
        assert box.run("call_tool('other')").result == 1


def sleepers():
    commands = {pid: Path(f"/proc/{pid}/cmdline") for pid in descendants(os.getpid())}
    return [pid for pid, path in commands.items() if not is_gone(pid) and b"sleep\0" in path.read_bytes()]


def test_a_dropped_sandbox_is_freed_even_in_a_cycle_with_its_tool():
    class Agent:
        def __init__(self):
            self.box = cloche.Sandbox(tools=[self.name])

        def name(self):
            return "a"

    agent = Agent()
    agent.box.run("import subprocess; subprocess.Popen(['sleep', '600']); call_tool('name')").check()
    [pid] = sleepers()
    watch = weakref.ref(agent)
    del agent
    wait_until(lambda: gc.collect() is None or (watch() is None and is_gone(pid)))


@pytest.mark.engines
def test_copies_may_be_dropped_during_a_call(engine):
    kept = []
    with cloche.Sandbox(engine=engine, tools={"drop": kept.clear}) as box:
        kept += [box.fork(), box.snapshot()]
        assert box.run("call_tool('drop')").success
        kept += [box.fork(), box.snapshot()]
        assert box.run("print(1, flush=True); 2", on_stdout=lambda _: kept.clear()).result == 2


def test_arun_uses_the_callers_loop():
    async def main():
        loops, texts = [], []

        async def note():
            loops.append(asyncio.get_running_loop())

        async def listen(text):
            await note()
            texts.append(text)

        r = await cloche.arun("print(1, end=''); call_tool('note'); 2", tools=[note], on_stdout=listen)
        assert (r.result, texts, loops) == (2, ["1"], [asyncio.get_running_loop()] * 2)
        runs = await asyncio.gather(*(cloche.arun(f"{n} * 2") for n in range(20)))
        assert [run.result for run in runs] == list(range(0, 40, 2))
        with pytest.raises(ZeroDivisionError):
            await cloche.arun(SPIN, timeout=3600, on_stdout=lambda text: 1 / 0)

    asyncio.run(main())


async def cancel_once_started(run):
    started = asyncio.Event()
    task = asyncio.ensure_future(run(SPIN, timeout=3600, on_stdout=lambda _: started.set()))
    await asyncio.wait_for(started.wait(), 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_cancelling_a_task_cancels_its_run_and_its_tools():
    async def main():
        await cancel_once_started(cloche.arun)
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def hang():
            started.set()
            try:
                await asyncio.sleep(3600)
            finally:
                cancelled.set()

        task = asyncio.create_task(cloche.arun("call_tool('hang')", tools=[hang]))
        await asyncio.wait_for(started.wait(), 60)
        task.cancel()
        await asyncio.wait_for(cancelled.wait(), 10)

    asyncio.run(main())


@pytest.mark.engines
def test_an_async_sandbox(engine):
    async def main():
        async with cloche.AsyncSandbox(engine=engine) as box:
            await asyncio.gather(box.run("seen = []"), *(box.run(f"seen.append({n})") for n in range(10)))
            await cancel_once_started(box.run)
            saved = await box.snapshot()
            await box.write_file("a", "b")
            async with await box.fork() as twin:
                assert await twin.read_file("a") == b"b"
            await box.restore(saved)
            assert "a" not in [entry.name for entry in await box.list_files()]
            assert (await box.run("seen")).result == list(range(10))
        assert (await box.run("1")).error.error_type == "sandbox_gone"

    asyncio.run(main())


def test_an_async_sandbox_opens_when_needed_and_outlives_a_loop():
    async def loop_id():
        return id(asyncio.get_running_loop())

    async def main():
        assert (await box.run("call_tool('loop_id')")).result == await loop_id()
        assert (await box.exec(["echo", "a"])).stdout == "a\n"

    box = cloche.AsyncSandbox(tools=[loop_id])
    asyncio.run(main())
    asyncio.run(main())
    asyncio.run(box.close())
    unused = cloche.AsyncSandbox()
    asyncio.run(unused.close())
    assert asyncio.run(unused.run("1")).error.error_type == "sandbox_gone"
