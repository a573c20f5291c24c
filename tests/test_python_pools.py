"""Thread pools on the wasm engine give what real threads give, or a gap. A seed makes the clocks exact."""

from support import batch

PRELUDE = """
import asyncio, threading, time
from concurrent.futures import *
pool = ThreadPoolExecutor(2, "w")
def nap(ticks):
    time.sleep(ticks / 25)
    return ticks
def say(ticks):
    print(f"+{ticks}"); nap(ticks); print(f"-{ticks}")
"""

RIGHT = [
    ("len(wait([pool.submit(nap, 3)], timeout=0.01).done)", 0),
    (
        "f = pool.submit(nap, 3)\ntry: f.result(0.01)\nexcept TimeoutError: late = f.running()\n[late, f.result()]",
        [True, 3],
    ),
    ("[f.result() for f in as_completed([pool.submit(nap, n) for n in (5, 1, 2)])]", [1, 2, 5]),
    ("[f.result() for f in wait([pool.submit(nap, n) for n in (4, 1)], return_when=FIRST_COMPLETED).done]", [1]),
    ("[pool.submit(nap, 2).cancel() for _ in range(3)]", [False, False, True]),
    ("start = time.time(); list(pool.map(nap, [5, 5])); round((time.time() - start) * 5)", 1),
    (
        "def timed():\n  start = time.time(); nap(5)\n  return round(time.time() - start, 1)\npool.submit(timed).result()",
        0.2,
    ),
    ("first = pool.submit(nap, 2); pool.submit(lambda: first.result() + 1).result()", 3),
    ("pool.submit(lambda: sum(ThreadPoolExecutor().map(nap, [1, 2]))).result()", 3),
    ("try: pool.submit(sum, range(10**6)).result(0.001)\nexcept TimeoutError: late = True\nlate", True),
    ("seen = []\nlist(pool.map(lambda n: seen.append(nap(n)), [1, 2, 3])); seen", [1, 2, 3]),
    ("n = 0\ndef add(t):\n  global n\n  nap(t)\n  n += 1\nlist(pool.map(add, [3, 1])); n", 2),
    (
        "n = 0; lock = threading.Lock()\ndef add(_):\n  global n\n  with lock: n = n + nap(1)\nlist(pool.map(add, 'abc')); n",
        3,
    ),
    (
        "own = threading.local(); own.x = 1\n"
        "pool.submit(lambda: [hasattr(own, 'x'), threading.current_thread().name]).result()",
        [False, "w_0"],
    ),
    ("ThreadPoolExecutor(initializer=(seen := []).append, initargs=[7]).submit(seen.pop).result()", 7),
    ("type(pool.submit(exit).exception()).__name__", "SystemExit"),
    ("try: await asyncio.wait_for(asyncio.to_thread(nap, 3), 0.01)\nexcept TimeoutError: late = True\nlate", True),
    ("[await f for f in asyncio.as_completed([asyncio.to_thread(nap, 3), asyncio.sleep(0.04, 1)])]", [1, 3]),
    ("pool.submit(lambda: nap(9) and round(time.process_time(), 1) < 0.3).result()", True),
    (
        "def ask():\n  start = time.time(); nap(5)\n  try: call_tool('none')\n  except OSError: pass\n"
        "  return round(time.time() - start, 1)\npool.submit(ask).result()",
        0.2,
    ),
    ("pool.submit(threading.Event().wait, 0.01).result()", False),
    (
        "loop = asyncio.get_running_loop(); event = asyncio.Event()\n"
        "pool.submit(lambda: nap(2) and loop.call_soon_threadsafe(event.set)); await asyncio.sleep(0.01)\n"
        "[event.is_set(), await event.wait()]",
        [False, True],
    ),
    ("await asyncio.to_thread(asyncio.run, asyncio.sleep(0.01, 5))", 5),
]

PRINTED = [
    ("for n in (6, 2, 3): pool.submit(say, n)\nnap(1); print('main')", "+6 +2 main -2 +3 -3 -6"),
    ("s = threading.Semaphore()\ndef one(n):\n  with s: say(n)\n  nap(1)\npool.map(one, [3, 1]); 0", "+3 -3 +1 -1"),
]

GAPS = [
    "seen = []; list(pool.map(lambda n: (nap(n), seen.append(n)), [3, 1]))",
    "seen = []; pool.submit(lambda: (nap(1), seen.append(1))); print(seen)",
    "flag = False; f = pool.submit(lambda: nap(1) and flag); flag = True; f.result()",
    "event = threading.Event(); f = pool.submit(event.wait); event.set(); f.exception()",
    "import queue; q = queue.SimpleQueue(); f = pool.submit(q.get, timeout=0.1); q.put(1); f.exception()",
    "def poll():\n  while True: time.sleep(0)\npool.submit(poll)",
]


RIGHT_AWAY = "from concurrent.futures import ThreadPoolExecutor\nlist(ThreadPoolExecutor().map(abs, [-1, -2]))"


def answers_to(programs):
    return batch(*({"code": PRELUDE + code, "engine": "wasm", "seed": 1} for code in programs))


def test_timeouts_order_and_identity_are_those_of_threads():
    answers = answers_to(code for code, _ in RIGHT)
    assert [answer["error"] or answer["result"] for answer in answers] == [expected for _, expected in RIGHT]


def test_output_comes_in_the_order_of_time():
    answers = answers_to(code for code, _ in PRINTED)
    assert [answer["error"] or " ".join(answer["stdout"].split()) for answer in answers] == [out for _, out in PRINTED]


def test_what_needs_real_threads_is_a_gap():
    messages = [(answer["error"] or {}).get("message", "") for answer in answers_to(GAPS)]
    assert [message.startswith("the wasm engine has no threads, so") for message in messages] == [True] * len(GAPS)


def test_auto_moves_work_that_sleeps_and_no_other():
    answers = batch({"code": PRELUDE.replace("threading, ", "") + GAPS[0] + "; seen"}, {"code": RIGHT_AWAY})
    assert [answer["execution"]["engine"] for answer in answers] == ["process", "wasm"]
    assert [sorted(answer["result"]) for answer in answers] == [[1, 3], [1, 2]]
