"""The Python runner on a native interpreter, and the libraries that it adapts. CLOCHE_TEST_PYTHON names another."""

import contextlib
import json
import os
import ssl
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import support
from sites import Site
from support import tagged

NATIVE = {"engine": "process", "python": os.environ.get("CLOCHE_TEST_PYTHON", sys.executable)}
ECHO = 'tools.t = { command = ["cat"], effect = "read" }'
TASKS = "from cloche import task\nimport asyncio, os, random, sys, threading, time\n"


def run(code, **fields):
    return support.run(code, **NATIVE, **fields)


def result(code, **fields):
    return support.result(code, **NATIVE, **fields)


def error(code, **fields):
    return support.error(code, **NATIVE, **fields)


def table(columns, index, rows, **names):
    return tagged("table", {"columns": columns, "index": index, "rows": rows, **names})


def test_the_bare_template_is_lean():
    heavy = {"asyncio", "ssl", "http", "urllib", "inspect", "dataclasses", "decimal", "typing", "re", "numpy"}
    # An environment's own .pth files may import anything.
    bare = subprocess.check_output([NATIVE["python"], "-I", "-c", "import sys; print(*sys.modules)"], text=True)
    assert (heavy - set(bare.split())).isdisjoint(result("list(__import__('sys').modules)"))


def test_the_standard_streams_can_be_wrapped():
    code = "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer, 'utf-8')\nprint(input(), sys.stderr.seekable())"
    assert run(code, stdin="é\n")["stdout"] == "é False\n"


def test_the_users_modules_do_not_break_the_runners_imports():
    files = dict.fromkeys(["token.py", "traceback.py", "ast.py", "selectors.py"], "x = 1")
    failure = error("import token\nasync def f(): return token.x / 0\nawait f()", files=files)
    assert (failure["exception"], failure["line"]) == ("ZeroDivisionError", 2)
    assert "token.x / 0" in failure["traceback"]


def test_an_error_is_reported_with_no_descriptor_left():
    code = "import resource as r\nr.setrlimit(r.RLIMIT_NOFILE, (20, 20))\nkept = [open('a', 'w') for _ in range(99)]"
    failure = error(code)
    assert (failure["exception"], failure["line"]) == ("OSError", 3)


def test_threads_are_joined_and_daemons_are_not():
    envelope = run("""import atexit, threading, time
atexit.register(print, "last")
threading.Thread(target=lambda: (time.sleep(0.1), print("late"), 1 / 0)).start()
threading.Thread(target=time.sleep, args=[99], daemon=True).start()""")
    assert (envelope["success"], envelope["stdout"]) == (True, "late\nlast\n")
    assert 'print("late"), 1 / 0' in envelope["stderr"]


def test_a_daemon_thread_cannot_spoil_the_answer():
    code = "import cloche, threading\ndef f():\n  while 1: cloche.display('')\nthreading.Thread(target=f, daemon=True).start(); 1"
    assert result(code) == 1


POOLS = {
    "threads": "from concurrent.futures import ThreadPoolExecutor as Pool",
    "processes": "from concurrent.futures import ProcessPoolExecutor as Pool",
    "multiprocessing": "from multiprocessing import Pool",
}


@pytest.mark.parametrize("pool", POOLS)
def test_workers_calls_overlap_and_never_cross(site, pool):
    code = f"""{POOLS[pool]}
import urllib.request as web
def meet(n): return web.urlopen("{site.url}/meet").status
def echo(n): return call_tool("t", n=n, pad="x" * n * 9000)["n"]
with Pool(3) as pool: got = [list(pool.map(meet, range(3))), list(pool.map(echo, range(40))), echo(41)]
got"""
    assert result(code, policy=ECHO, allowed_hosts=[site.host]) == [[200] * 3, list(range(40)), 41]


def test_loops_on_several_threads_share_the_channel():
    code = """import asyncio
async def many(n): return [r["n"] for r in await asyncio.gather(*(call_tool("t", n=n + i) for i in range(5)))]
sum(await asyncio.gather(many(0), *(asyncio.to_thread(asyncio.run, many(n)) for n in (5, 10))), [])"""
    assert result(code, policy=ECHO) == list(range(15))


def test_awaited_and_plain_calls_on_one_line():
    code = """import cloche
async def f(): return await call_tool("t", a=call_tool("t", b=1)), cloche.call_tool("t", c=2), await cloche.call_tool(
    "t", d=[call_tool("t") for _ in "a"])
await f()"""
    assert result(code, policy=ECHO) == [{"a": {"b": 1}}, {"c": 2}, {"d": [{}]}]


def test_a_call_that_a_signal_interrupts_leaves_the_channel_whole(site):
    code = f"""import signal, urllib.request as web
signal.signal(signal.SIGALRM, lambda *_: 1 / 0); signal.setitimer(signal.ITIMER_REAL, 0.3)
try: web.urlopen("{site.url}/hang", timeout=0.6)
except ZeroDivisionError: got = call_tool("t", n=1)
got"""
    assert result(code, policy=ECHO, allowed_hosts=[site.host]) == {"n": 1}


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("1 / 0", 1), ("exit(3)", 3)])
def test_a_forked_child_exits_and_never_answers(ending, status):
    code = f"""import cloche, os
def entry(): print("entry"); return status
if child := os.fork(): status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
else: cloche.display("child"); {ending}"""
    envelope = run(code, entry="entry")
    assert (envelope["result"], envelope["stdout"], len(envelope["outputs"])) == (status, "entry\n", 1)
    assert envelope["stderr"].endswith("division by zero\n") if status == 1 else envelope["stderr"] == ""


def test_processes_are_joined_and_daemons_are_not():
    envelope = run("""import multiprocessing as m, time
m.Process(target=lambda: (time.sleep(0.1), print("late"))).start()
m.Process(target=time.sleep, args=[99], daemon=True).start()
m.get_start_method()""")
    assert (envelope["result"], envelope["stdout"], envelope["stderr"]) == ("fork", "late\n", "")


def test_a_spawned_process_finds_the_script():
    code = """import cloche, multiprocessing as m
def f(n): return -n
def main():
    with m.get_context("spawn").Pool(1) as pool: return pool.map(f, [1])"""
    assert result(code, entry="main") == [-1]


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("import sklearn_absent.a", "--package sklearn_absent"),
        ("import cv2", "--package opencv-python-headless"),
        ("import subprocess\nfor _ in range(9): subprocess.Popen(['sleep', '9'])", "--max-processes"),
        ("import os, time\nwhile os.fork(): pass\ntime.sleep(9)", "--max-processes"),
        (
            "import threading as t, time\nwhile 1: t.Thread(target=time.sleep, args=[9], daemon=1).start()",
            "--max-processes",
        ),
        ("import socket; socket.create_connection(('127.0.0.1', PORT))", "--allow-host"),
        ("import socket; socket.getaddrinfo('a.test', 80)", "--allow-host"),
    ],
)
def test_hint(site, code, hint):
    assert hint in error(code.replace("PORT", str(site.server_port)), max_processes=4)["hint"]


@pytest.mark.parametrize(
    "code", ["import ssl", "import threading; threading.Thread().start()", "import os; os.fork()", "import yaml"]
)
def test_wasm_points_to_the_process_engine(code):
    assert "--engine process" in support.error(code, engine="wasm")["hint"]


def test_numpy_out_of_memory_is_the_limit():
    assert error("import numpy; numpy.ones(2**50)")["error_type"] == "memory_limit"


RANDOM = "import numpy as np, random, uuid\ndef draw(): return [random.random(), np.random.rand(), np.random.default_rng().random(), uuid.uuid4().hex]\n"


def test_numpy_draws_differ_from_the_first_on():
    code = "import numpy as np\n[np.random.randint(2**32), np.random.randn(), np.random.rand(1000)[-1]]"
    draws = [envelope["result"] for envelope in support.batch(*[{"code": code, **NATIVE}] * 6)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [6] * 3


def test_a_lone_run_loads_only_the_standard_modules_that_it_imports():
    code = "import colorsys, sys\n'statistics' in sys.modules"
    assert not result(code)
    assert [envelope["result"] for envelope in support.batch({"code": code, **NATIVE})] == [True]


def test_the_collector_has_its_usual_settings():
    code = "import gc, numpy; print(gc.isenabled(), gc.get_threshold())"
    assert run(code)["stdout"] == subprocess.check_output([NATIVE["python"], "-c", code], text=True)


def test_random_numbers_repeat_only_under_one_seed():
    requests = [{"code": RANDOM + "draw()", "seed": seed, **NATIVE} for seed in (None, None, 2, 1, 1)]
    *others, last = [envelope["result"] for envelope in support.batch(*requests)]
    assert others[-1] == last
    assert [len(set(draws)) for draws in zip(*others, strict=True)] == [4] * 4


@pytest.mark.parametrize(
    "cases",
    [
        {
            "np.arange(4).reshape(2, 2)": [[0, 1], [2, 3]],
            "np.arange(9000) * 0.5": [n / 2 for n in range(9000)],
            "np.array([1, np.inf], 'f4')": [1, tagged("float", "inf")],
            "[np.bool_(1), np.uint64(2**64 - 1), np.longdouble(1), np.array(3)]": [True, 2**64 - 1, 1, 3],
            "{np.int8(1): {np.str_('a'): np.zeros((2, 0))}}": tagged("map", [[1, {"a": [[], []]}]]),
            "[np.matrix([[1]]), np.ma.array([1, 2], mask=[0, 1])]": [[[1]], [1, None]],
            "np.array([(1, 'a')], 'i4,U1')": [[1, "a"]],
            "np.array(['2020-01-02', 'NaT'], 'M8[D]')": [tagged("date", "2020-01-02"), None],
            "np.datetime64(1, 'ns')": tagged("datetime", "1970-01-01T00:00:00.000000001"),
        },
        {
            "pd.DataFrame({'a': [1], 2: [0.5]}, index=['r'])": table(["a", 2], ["r"], [[1, 0.5]]),
            "pd.DataFrame({'a': [1], 'b': [2], 'c': [3]}).groupby(['a', 'b']).sum()": table(
                ["c"], [[1, 2]], [[3]], index_names=["a", "b"]
            ),
            "pd.DataFrame(index=[1])": table([], [1], [[]]),
            "pd.Series([1, None], dtype='Int64', name='n')": table(["n"], [0, 1], [[1], [None]]),
            "[pd.NaT, pd.NA, pd.Index([1]), pd.Categorical(['a'])]": [None, None, [1], ["a"]],
            "pd.Timestamp('2020-01-02', tz='UTC')": tagged("datetime", "2020-01-02T00:00:00+00:00"),
        },
    ],
    ids=["numpy", "pandas"],
)
def test_values(cases):
    assert result(f"import numpy as np, pandas as pd\n[{', '.join(cases)}]") == list(cases.values())


@pytest.mark.parametrize(
    "value",
    ["np.broadcast_to(0, (10**6, 10**6))", "np.empty((10**9, 0))", "np.random.rand(10**6)", "pd.RangeIndex(10**12)"],
)
def test_a_large_array_is_refused_within_the_memory(value):
    assert error(f"import numpy as np, pandas as pd\n{value}", ram="128MB")["error_type"] == "result_limit"


def test_a_table_comes_in_as_a_frame_only_with_pandas():
    given = table(["a"], [[1, "x"]], [[2]])
    code = "import cloche, pandas\n[cloche.input.loc[(1, 'x'), 'a'], cloche.input]"
    assert result(code, input=given) == [2, given]
    assert result("import cloche, sys\n[cloche.input, len({'numpy'} & {*sys.modules})]", input=given) == [given, 0]


CLIENTS = {
    "urllib3": "import urllib3\ndef get(url, **headers): return json.loads(urllib3.request('GET', url, headers=headers).data)",
    "requests": "import requests\ndef get(url, **headers): return requests.get(url, headers=headers, cookies={'c': 'd'}).json()",
    "httpx": "import httpx\ndef get(url, **headers): return httpx.get(url, headers=headers, cookies={'c': 'd'}, follow_redirects=True).raise_for_status().json()",
    "async httpx": """import asyncio, httpx
async def fetch(url, headers):
    async with httpx.AsyncClient(follow_redirects=True) as client: return (await client.get(url, headers=headers)).raise_for_status().json()
def get(url, **headers): return asyncio.run(fetch(url, headers))""",
}


@pytest.fixture(params=["process", "wasm"])
def with_clients(request):
    """Runs code where the clients can be imported. They are pure Python, so wasm can take them from a mount."""
    if request.param == "process":
        return lambda code, **fields: run(f"import json\n{code}", **fields)
    mounts = [f"{sysconfig.get_path('purelib')}::/clients"]
    start = "import json, sys; sys.path.append('/clients')\n"
    return lambda code, **fields: support.run(start + code, engine="wasm", allowed_files=mounts, cpu="60s", **fields)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_goes_through_the_host_and_keeps_credentials_at_home(site, other, with_clients, client):
    headers = {"Authorization": "a", "X-Api-Key": "b", "X-Mine": "cloche-secret-A", "X-Plain": "c"}
    url = f"{site.url}/redirect?to=/redirect?to={other.url}/redirect?to=/end"
    code = f"{CLIENTS[client]}\nprint(get({url!r}, **{headers})['path'])\nget('https://localhost:{other.server_port}/')"
    envelope = with_clients(code, allowed_hosts=[site.host, other.host])
    assert (envelope["stdout"], envelope["stderr"]) == ("/end\n", ""), envelope["error"]
    assert envelope["error"]["error_type"] == "denied"
    assert f"--allow-host localhost:{other.server_port}" in envelope["error"]["hint"]
    sent = {"cookie", *map(str.lower, headers)}
    assert sent - site.visits[1]["headers"].keys() <= {"cookie"}
    assert [visit["headers"].keys() & sent for visit in other.visits] == [{"x-plain"}] * 2


def test_clients_reach_https(with_clients, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out site.pem"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", os.path.abspath("site.pem"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("site.pem", "key.pem")
    with Site(tls) as site:
        host = f"localhost:{site.server_port}"
        code = "".join(f"{client}\nprint(get('https://{host}/a')['path'])\n" for client in CLIENTS.values())
        envelope = with_clients(code, allowed_hosts=[host])
    assert (envelope["stdout"], envelope["stderr"]) == ("/a\n" * len(CLIENTS), ""), envelope["error"]


def test_clients_send_bodies_time_out_and_overlap(site, with_clients):
    code = f"""import asyncio, httpx, requests
seen = []
for client in (requests.Session(), httpx.Client()):
    seen += [json.loads(client.post("{site.url}", json=n).json()["body"]) for n in (1, 2)]
    try: client.get("{site.url}/hang", timeout=0.05)
    except (requests.Timeout, httpx.TimeoutException): seen.append("late")
async with httpx.AsyncClient() as client:
    seen += [r.status_code for r in await asyncio.gather(*(client.get("{site.url}/meet") for _ in "abc"))]
seen"""
    envelope = with_clients(code, allowed_hosts=[site.host])
    assert envelope["result"] == [1, 2, "late"] * 2 + [200] * 3, envelope["error"]


def test_an_error_while_handling_a_refusal_is_the_codes_own(site):
    assert (
        error(f"import requests\ntry: requests.get('{site.url}')\nexcept OSError: 1 / 0")["error_type"] == "task_error"
    )


def test_a_server_in_the_sandbox_is_reached_directly():
    envelope = run("""import http.server as h, httpx, requests, threading, urllib.request as web
server = h.HTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
threading.Thread(target=lambda: [server.handle_request() for _ in "abcd"], daemon=True).start()
open("a", "w").write("b")
url = f"http://localhost:{server.server_port}/a"
[web.urlopen(url).read().decode(), requests.get(url).text, httpx.get(url).text, (await httpx.AsyncClient().get(url)).text]""")
    assert (envelope["result"], envelope["execution"]["host_requests"]) == (["b"] * 4, []), envelope["error"]


def test_a_rerun_has_the_top_levels_random_numbers_and_a_task_its_own():
    code = (
        f"{TASKS}{RANDOM}top = draw()\n@task\ndef f(): return [top, draw()]\n[top, draw(), *f().result, f().result[1]]"
    )
    top, after, again, first, second = result(code)
    assert top == again
    assert [len(set(draws)) for draws in zip(top, after, first, second, strict=True)] == [4] * 4


def test_a_rerun_skips_sleep_and_takes_replies_whose_calls_vary():
    code = f"""{TASKS}began = time.time(); time.sleep(1); slept = time.time() - began
seen = call_tool("t", at=began)
@task
def f(): return [seen, slept < 1]
f().result == [seen, True]"""
    assert result(code, policy=ECHO) is True


def test_tasks_called_from_the_top_levels_threads():
    code = f"""{TASKS}from concurrent.futures import ThreadPoolExecutor
@task
def f(n): time.sleep(0.1); return n * 2
def work(n): got = f(call_tool("t", n=n)["n"]).result; print("done", end=""); return got
list(ThreadPoolExecutor(3).map(work, range(5)))"""
    envelope = run(code, policy=ECHO)
    assert (envelope["result"], envelope["stdout"]) == ([0, 2, 4, 6, 8], "done" * 5)


def test_a_task_sheds_what_is_the_top_levels():
    os.mkdir("data")
    Path("data/a").write_text("")
    code = f"""{TASKS}import atexit, cloche, matplotlib.pyplot as plt
atexit.register(print, "bye"); cloche.display("top"); plt.plot([1]); os.environ["B"] = "1"
os.chdir("data"); kept = open("a"), os.open(".", os.O_RDONLY)
@task
def main(): return [os.getcwd(), sorted({{"A", "B", "HOME", "PATH"}} & {{*os.environ}})]"""
    envelope = run(code, allowed_files=["data"], env_variables=["A=1"])
    assert (envelope["result"], envelope["stdout"]) == (["/sandbox", ["HOME", "PATH"]], "bye\n"), envelope["error"]
    assert [output["mime"] for output in envelope["outputs"]] == ["text/plain", "image/png"]


@pytest.mark.parametrize(
    ("slip", "said"), [("1 / 0", "division by zero"), ("exit()", "ended before"), ("call_tool('t')", "did not make")]
)
def test_a_rerun_that_goes_another_way_says_so(slip, said):
    code = f"{TASKS}@task\ndef main(): 0\nbegan = time.time(); time.sleep(1)\nif time.time() - began < 1: {slip}"
    failure = error(code)
    assert failure["message"].startswith("the top level did not run the same for the task main")
    assert said in failure["message"]


@pytest.mark.parametrize(("count", "expected"), [(2, 20_000_000), (4, None)])
def test_the_record_spans_frames_and_is_bounded(site, count, expected):
    code = f"""{TASKS}import urllib.request as web
size = sum(len(web.urlopen("{site.url}/bytes?count=10000000").read()) for _ in range({count}))
@task
def main(): return size"""
    envelope = run(code, allowed_hosts=[site.host])
    assert envelope["result"] == expected
    assert expected or "32 MB" in json.dumps(envelope["error"])


def python_whose_sympy(code):
    """A virtual environment with a library of that name, which a template imports."""
    subprocess.run([NATIVE["python"], "-m", "venv", "--without-pip", "venv"], check=True)
    (next(Path("venv/lib").glob("python*/site-packages")) / "sympy.py").write_text(code)
    return {"engine": "process", "python": str(Path("venv").resolve()), "code": "import sympy; sympy.x"}


@pytest.mark.parametrize("hang", ["import time; time.sleep(1000)", "while True: pass"])
def test_a_template_that_hangs_ends_at_the_timeout(hang):
    request = python_whose_sympy(hang)
    with support.started("batch", "-") as batch:
        failure = support.ask(batch, request | {"timeout": "2500ms"})["error"]
        assert (failure["error_type"], "hung for 2.5 s" in failure["message"]) == ("timeout", True)
        support.wait_until(lambda: not templates_of(batch.pid))


def test_a_template_that_is_slow_may_outlast_the_timeout():
    slow = "import mmap, time\nfor x in range(30):\n  time.sleep(0.1); mmap.mmap(-1, 1)[0] = 1"
    assert support.run_text(json.dumps(python_whose_sympy(slow) | {"timeout": "2s"}))["result"] == 29


def templates_of(pid):
    def is_one(child):
        with contextlib.suppress(OSError):
            return b"template.py\0stdlib,sympy" in Path(f"/proc/{child}/cmdline").read_bytes()

    return list(filter(is_one, support.descendants(pid)))


def test_each_run_waits_for_a_template_by_its_own_timeout_and_the_last_to_leave_ends_it(server):
    request = python_whose_sympy("import time; time.sleep(1000)")
    client = server.client(f'python = "{request.pop("python")}"\ntimeout = "10m"')
    with client.send("POST", "/v1/runs", request):
        support.wait_until(lambda: templates_of(server.process.pid))
        (template,) = templates_of(server.process.pid)
        assert client.run(**request, timeout="2s")["error"]["error_type"] == "timeout"
        assert not support.is_gone(template)
    support.wait_until(lambda: support.is_gone(template))
    with client.send("POST", "/v1/runs", request):
        support.wait_until(lambda: templates_of(server.process.pid))
    support.wait_until(lambda: not templates_of(server.process.pid))
