"""Each Deno sandbox is a fork of one warm Deno, and must work as a new one does and share nothing with the others."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest

import support
from support import LIBEXEC

pytestmark = pytest.mark.skipif(not (LIBEXEC / "deno").exists(), reason="the build has no Deno")

DRAWS = {
    "the runner": "Math.random()",
    "a context": "require('vm').runInNewContext('Math.random()')",
    "a form": "new Response(new FormData()).headers.get('content-type')",
    "sqlite": "new (require('node:sqlite').DatabaseSync)(':memory:').prepare('select hex(randomblob(16)) a').get().a",
    "web crypto": "crypto.getRandomValues(new Uint8Array(16)).toHex()",
    "a uuid": "crypto.randomUUID()",
    "node's crypto": "require('crypto').randomBytes(16).toString('hex')",
    "a key": "require('crypto').createECDH('prime256v1').generateKeys('hex')",
    "a web key": "(await crypto.subtle.exportKey('jwk', (await crypto.subtle.generateKey("
    "{ name: 'ECDSA', namedCurve: 'P-256' }, true, ['sign'])).privateKey)).d",
    "a folder": "Deno.makeTempDirSync()",
    "a worker": "await new Promise((done) => new (require('worker_threads').Worker)("
    "'require(`worker_threads`).parentPort.postMessage(Math.random())', { eval: true }).on('message', done))",
}

WORKS = {
    "a timer": "await new Promise((done) => setTimeout(done, 5, true))",
    "the clock": "Math.abs(performance.timeOrigin + performance.now() - Date.now()) < 60000",
    "its id": "process.pid === Number(Deno.readLinkSync('/proc/self')) && process.ppid === 1",
    "the pool of threads": "(await Promise.all(Array(8).fill('.').map(Deno.stat))).every((it) => it.isDirectory)",
    "v8's threads": "await WebAssembly.compile(Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0)) instanceof WebAssembly.Module",
    "the collector": "Array.from({ length: 1e6 }, (_, i) => ({ i })).at(-1).i === 999999",
    "a child": "(await new Deno.Command('true').output()).success",
    "a signal": """await new Promise((done) => {
        const timer = setTimeout(done, 60000, false);
        process.once('SIGURG', () => (clearTimeout(timer), done(true)));
        process.kill(process.pid, 'SIGURG');
    })""",
    "a socket": """await (async () => {
        const server = Deno.serve({ hostname: '127.0.0.1', port: 8000, onListen() {} }, () => Response.json(true));
        try { return await (await fetch('http://127.0.0.1:8000')).json() } finally { await server.shutdown() }
    })()""",
}


def in_forks(expressions, count=3, jobs=1, first=""):
    members = "".join(f"{json.dumps(name)}: {code},\n" for name, code in expressions.items())
    request = {"code": f"{first};({{{members}}})", "language": "js", "engine": "process"}
    envelopes = support.batch(*[request] * count, jobs=jobs)
    assert [envelope["error"] for envelope in envelopes] == [None] * count
    return envelopes


def test_forks_of_deno_draw_different_random_numbers():
    draws = [envelope["result"] for envelope in in_forks(DRAWS)]
    assert [name for name in DRAWS if len({draw[name] for draw in draws}) < len(draws)] == []


def test_forks_of_deno_have_threads_and_an_event_loop_of_their_own():
    for envelope in in_forks(WORKS, count=6, jobs=3):
        assert envelope["result"] == dict.fromkeys(WORKS, True)


def test_a_fork_of_deno_counts_time_from_its_own_start():
    times = {
        "origin": "performance.timeOrigin",
        "readings": """[
            performance.now(),
            performance.mark('a').startTime,
            performance.measure('b').duration,
            performance.measure('c', 'a').duration + performance.getEntriesByName('a')[0].startTime,
            performance.measure('d', { start: 0 }).duration,
            performance.measure('e', undefined, performance.mark('f').name).duration,
        ]""",
        "uptime": "process.uptime() * 1000 <= performance.now() + 0.001",
        "given": "[performance.mark('g', { startTime: 5 }).startTime, "
        "performance.measure('h', { start: 1, duration: 2 }).duration]",
        "end": "Date.now()",
    }
    runs = [envelope["result"] for envelope in in_forks(times)]
    for before, run in pairwise(runs):
        assert before["end"] <= run["origin"] <= run["end"]
        assert run["readings"] == sorted(run["readings"])
        assert 0 <= run["readings"][0] <= run["readings"][-1] <= run["end"] - run["origin"] + 1
        assert (run["uptime"], run["given"]) == (True, [5, 2])


def test_a_fork_of_deno_has_its_own_streams_and_finds_nothing_of_the_last():
    writes = "Deno.stdout.writeSync(Uint8Array.of(65)); process.stdout.write('B'); process.stderr.write('C')"
    counts = {
        "heap": "globalThis.n = (globalThis.n ?? 0) + 1",
        "variables": "process.env.N = `${process.env.N ?? ''}1`",
    }
    for envelope in in_forks(counts, first=writes):
        assert envelope["result"] == {"heap": 1, "variables": "1"}
        assert (envelope["stdout"], envelope["stderr"]) == ("AB", "C")


MAP_A_FILE = """const { open, mmap, close } = Deno.dlopen("libc.so.6", {
  open: { parameters: ["buffer", "i32"], result: "i32" },
  mmap: { parameters: ["usize", "usize", "i32", "i32", "i32", "usize"], result: "usize" },
  close: { parameters: ["i32"], result: "i32" },
}).symbols;
const fd = open(new TextEncoder().encode("/etc/passwd\\0"), 0), PROT_READ = 1, MAP_SHARED = 1;
mmap(0n, 1n, PROT_READ, MAP_SHARED, fd, 0n);
close(fd);
"""


@pytest.mark.parametrize(
    ("opening", "complaint"),
    [("globalThis.kept = Deno.openSync('/etc/passwd');", "holds /etc/passwd open"), (MAP_A_FILE, "would share")],
    ids=["file", "memory"],
)
def test_a_deno_that_holds_what_forks_would_share_is_no_template(monkeypatch, opening, complaint):
    own = Path("own/libexec/cloche").absolute()
    shutil.copytree(LIBEXEC / "deno", own / "deno")
    for part in LIBEXEC.iterdir():
        if part.name != "deno":
            (own / part.name).symlink_to(part)
    runner = own / "deno/runner.mjs"
    runner.write_text(opening + runner.read_text())
    Path("own/bin").mkdir()
    monkeypatch.setattr(support.Caller, "program", shutil.copy(support.CLOCHE, Path("own/bin").absolute()))
    error = support.error("1", "js", engine="process")
    assert error["error_type"] == "unavailable"
    assert complaint in error["message"]
