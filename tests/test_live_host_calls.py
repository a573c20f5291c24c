"""The broker lives as long as a sandbox: with `background`, it answers between runs."""

import asyncio
import threading

import pytest

import authority
import cloche
from support import PATIENCE, wait_until

POLL = """
import os, threading, time, cloche, urllib.request
seen = []
def poll(call):
    while not os.path.exists('go'):
        time.sleep(0.01)
    try:
        for number in range(3):
            seen.append(call(number))
    except Exception as error:
        seen.append(str(error))
    open('done', 'w').close()
def start(call):
    threading.Thread(target=poll, args=[call]).start()
"""


def between_runs(box):
    """Lets the thread go, and waits for it without a run."""
    box.write_file("go", "")
    wait_until(lambda: "done" in [entry.name for entry in box.list_files()])
    return box.run("os.remove('go'); os.remove('done'); seen[:], seen.clear()").check().result[0]


def test_a_thread_calls_tools_and_hosts_between_runs_within_the_same_budgets(site):
    tools = {"double": lambda number: 2 * number, "large": lambda: "x" * 5_000_000}
    with cloche.Sandbox(background=True, tools=tools, allowed_hosts=[site.host], max_requests=3) as box:
        for _ in range(2):
            box.run(POLL + "start(lambda number: cloche.call_tool('double', number=number))").check()
            assert between_runs(box) == [0, 2, 4]
            box.restart()
        box.run(POLL + "start(lambda _: len(cloche.call_tool('large')))").check()
        assert between_runs(box) == [5_000_000] * 3
        box.run(f"get = lambda _: urllib.request.urlopen('{site.url}').status; get(0); start(get)").check()
        *statuses, refusal = between_runs(box)
        assert (statuses, "3" in refusal, len(site.visits)) == ([200, 200], True, 3)
        box.run("start(lambda _: urllib.request.urlopen('http://a.example/'))").check()
        assert "a.example" in between_runs(box)[0]


def test_a_call_that_is_open_when_a_run_ends_is_answered():
    has_begun, may_end = threading.Event(), threading.Event()

    def slow():
        has_begun.set()
        return may_end.wait(PATIENCE)

    def sync():
        return has_begun.wait(PATIENCE)

    code = (
        POLL + "open('go', 'w').close(); start(lambda _: cloche.call_tool('slow')); cloche.call_tool('sync'); print()"
    )
    with cloche.Sandbox(background=True, tools=[slow, sync]) as box:
        timer = threading.Timer(0.2, may_end.set)
        box.run(code, on_stdout=lambda _: timer.start()).check()
        assert between_runs(box) == [True] * 3


def test_calls_cross_the_start_and_the_end_of_many_runs():
    code = """
import threading, cloche
wrong, stop = [], False
def spin():
    count = 0
    while not stop:
        count += 1
        try:
            assert cloche.call_tool('echo', text=str(count) * 30_000) == str(count) * 30_000
        except BaseException as error:
            wrong.append(repr(error)[:200])
threads = [threading.Thread(target=spin) for _ in range(2)]
for thread in threads: thread.start()
"""
    with cloche.Sandbox(background=True, tools={"echo": lambda text: text}) as box:
        box.run(code).check()
        assert [box.run(f"{number}").check().result for number in range(50)] == list(range(50))
        assert box.run("stop = True; [thread.join() for thread in threads]; wrong").check().result == []


@pytest.mark.parametrize("language", ["javascript", "python"])
def test_timers_and_tasks_call_async_tools_on_the_callers_loop(language):
    code = {
        "javascript": "void setTimeout(() => cloche.callTool('tell', {}), 100)",
        "python": "import asyncio, cloche\nasync def later():\n    await asyncio.sleep(0.1)\n"
        "    await cloche.acall_tool('tell')\nkept = asyncio.create_task(later())",
    }

    async def main():
        told = asyncio.Event()

        async def tell():
            told.set()

        async with cloche.AsyncSandbox(background=True, language=language, tools=[tell]) as box:
            (await box.run(code[language])).check()
            return await asyncio.wait_for(told.wait(), PATIENCE)

    assert asyncio.run(main())


@pytest.mark.parametrize(
    "call", ["urllib.request.urlopen(URL).status", "int(cloche.call_tool('fetch_url', url=URL)[8:11])"]
)
def test_calls_between_runs_have_a_receipt(server, site, call):
    holder = server.client(f'background = true\nallowed_hosts = ["{site.host}"]')
    with cloche.Client(server.address, holder.token) as client, client.Sandbox() as box:
        box.run(POLL + f"URL = {site.url!r}; start(lambda _: {call})").check()
        assert between_runs(box) == [200] * 3

    def receipts():
        return [receipt for receipt in authority.receipts() if receipt["host_requests"]]

    wait_until(lambda: sum(each["kind"] == "http" for receipt in receipts() for each in receipt["host_requests"]) == 3)
    assert {receipt["sandbox_id"] for receipt in receipts()} == {box.id}
