"""The same request gives the same envelope on the wasm engine and in a page."""

import ctypes
import json

import pytest
from pages import in_modes, plate, relaying

from support import ROOT, assemble, tagged, tagged_bytes

WRITE = '(import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))'
MEASURED = ["run_id", "isolation", "duration_ms", "cpu_ms", "ram_used", "fuel_consumed", "limits"]


def python(code, **fields):
    return {"code": code, "language": "python", **fields}


def javascript(code, **fields):
    return {"code": code, "language": "javascript", **fields}


def typescript(code, **fields):
    return {"code": code, "language": "typescript", **fields}


def module(text, **fields):
    return {"code": assemble(f"(module {text})"), "language": "wasm", **fields}


PROGRAMS = {
    "values": python(
        "import cloche, decimal\n[cloche.input, 2**80, {1}, b'\\xff', float('nan'), decimal.Decimal('1.10')]",
        input={"big": 2**70, "bytes": tagged_bytes(b"\x00\x01"), "set": tagged("set", [1])},
        id="one",
    ),
    "a fence": {"code": "```js\nconsole.log({ a: [1n, new Map()] }); console.error('é'); 6 * 7\n```"},
    "an entry": python("def add(a, b): return a + b", entry="add", args=[1, 2.5]),
    "stdin, argv and variables": python(
        "import os, sys\n[sys.stdin.read(), sys.argv, dict(os.environ)]", stdin="in", args=["x"], env_variables=["A=1"]
    ),
    "the library": python("import fractions, tomllib, zoneinfo\nstr(zoneinfo.ZoneInfo('Asia/Tokyo'))"),
    "files": python(
        "import os, helper\nos.makedirs('output/a')\nopen('output/a/b', 'wb').write(open('d/x', 'rb').read() * 2)\n"
        "os.symlink('/dev/stdin', 'output/link')\n[helper.N, sorted(os.listdir('/'))]",
        files={"helper.py": "N = 1", "d/x": tagged_bytes(b"\xfe\xff")},
    ),
    "saved files": python(
        "import os\nos.mkdir('output')\nfor n in '/mnt/data/a', '/home/user/b', 'output/b', '.c': open(n, 'w').write(n)\n"
        "open('big', 'wb').truncate(17 << 20)",
        files={"given": "x"},
    ),
    "a full disk": python("open('a', 'wb').write(bytes(2 << 20))", disk="1MB"),
    "rich output": python("import cloche\ncloche.display(b'\\x89PNG', 'image/png')"),
    "cut output": python("for i in range(20000): print(i, 'é')", max_output=1001),
    "an exception": python("print('a')\ndef f():\n    return 1 / 0\nf()", max_retries=1),
    "a syntax error": python("a = 1\nb = ("),
    "an exit": python("import sys\nsys.exit(3)"),
    "endless recursion": python("def f(): f()\nf()"),
    "too much memory": python("print('a')\ntry: bytearray(99 << 20)\nexcept MemoryError: print('caught')", ram="20MB"),
    "too large a result": python("'x' * (17 << 20)"),
    "a seed": python("import os, random, time\n[random.random(), os.urandom(99), int(time.time())]", seed=7),
    "a seed in JavaScript": javascript("[Math.random(), crypto.randomUUID(), new Date().toDateString()]", seed=-1),
    "a zone and a locale": javascript("process.env.TZ = 'Asia/Tokyo'; return new Date(0).toLocaleString('de')"),
    "timers": javascript("setTimeout(() => console.log('b'), 5); console.log('a'); await Promise.resolve(1)"),
    "a tool that was not granted": javascript("await callTool('pay', { amount: 1 })"),
    "a sleep past the limit": javascript("await new Promise((r) => setTimeout(r, 1e6))", timeout="200ms"),
    "TypeScript": typescript("enum E { A = 4 }\nexport default (n: number) => <number>n * E.A", input=2),
    "an error in TypeScript": typescript(
        "import { f } from './lib/f';\ninterface A {\n  a: 1;\n}\nf();",
        files={"lib/f.ts": "type B = 1;\n\nexport function f(): B {\n  throw new TypeError('no');\n}"},
    ),
    "bad TypeScript": typescript("const a = 1;\nconst b: = 2;"),
    "the plate in TSX": plate("plate.tsx", "design.ts"),
    "the plate in Python": plate("plate.py", "design.py"),
    "pure and eval": javascript("eval('1')", pure=True),
    "pure and the network": javascript("await fetch('http://127.0.0.1:9/a?key=1')", pure=True),
    "pure and imports": python("import json\nimport socket", pure=True, allowed_imports=["zlib"]),
    "pure and a grant": python("1", pure=True, env_variables=["A=1"]),
    "an unknown field": python("1", timout="1s"),
    "bad base64": python("1", stdin=tagged("bytes", "QQ=")),
    "a module": module(
        f'{WRITE} (memory 1) (data (i32.const 0) "\\08\\00\\00\\00\\03\\00\\00\\00hi\\n")'
        '(func (export "_start") (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16))))'
    ),
    "a module's entry": module(
        '(func (export "f") (param i64 f64) (result i64 f64) (local.get 0) (local.get 1))', entry="f", args=[2**62, 3]
    ),
    "a module's wrong arguments": module('(func (export "f") (param i32))', entry="f", args=["x"]),
    "a module without a start": module(""),
    "a module's growth": module(
        '(memory 1 3) (table 1 funcref) (func (export "f") (result i32 i32 i32 i32)'
        "(drop (i8x16.extract_lane_u 0 (v128.const i8x16 64 0 64 0 64 0 64 0 64 0 64 0 64 0 64 0)))"
        "(memory.grow (i32.const 2)) (memory.grow (i32.const 1))"
        "(table.grow (ref.null func) (i32.const 249999)) (table.grow (ref.null func) (i32.const 1)))",
        entry="f",
    ),
    "a module that grows too far": module(
        '(memory 1) (func (export "_start") (drop (memory.grow (i32.const 16))))', ram="1MB"
    ),
    "a module that starts too large": module('(memory 17) (func (export "_start"))', ram="1MB"),
}
# These call the host, which a page serves in three ways.
CALLING = ["a tool that was not granted", "an error in TypeScript", "the plate in TSX", "a sleep past the limit"]


class Pointer(ctypes.c_void_p):
    """ctypes would turn a plain c_void_p into an int."""


def comparable(envelope):
    return envelope | {"execution": {key: item for key, item in envelope["execution"].items() if key not in MEASURED}}


def on_the_engine(name):
    """Through the library, whose hints name fields as a page's do. The command's name flags."""
    library = ctypes.CDLL(str(ROOT / "build/lib/libcloche.so.0"))
    library.cloche_runtime_new.restype = library.cloche_run.restype = Pointer
    library.cloche_envelope_json.restype = ctypes.c_char_p
    request = json.dumps(PROGRAMS[name] | {"engine": "wasm"}).encode()
    runtime = library.cloche_runtime_new()
    envelope = library.cloche_run(runtime, request, ctypes.c_size_t(len(request)), None)
    text = library.cloche_envelope_json(envelope, None)
    library.cloche_envelope_free(envelope)
    library.cloche_runtime_free(runtime)
    return comparable(json.loads(text))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_page_answers_as_the_wasm_engine_does(page, name):
    assert comparable(page.ask(PROGRAMS[name])) == on_the_engine(name)


@in_modes("suspending", "plain")
@pytest.mark.parametrize("name", CALLING)
def test_so_does_a_page_that_is_not_isolated(page, name):
    assert comparable(page.ask(PROGRAMS[name])) == on_the_engine(name)


def test_rust_is_compiled_by_a_supervisor_and_run_in_the_page(rust, start_server, host, page):
    client = start_server().client()
    in_page = relaying(host, page, client)
    for request in [
        plate("plate.rs", "design.rs") | {"input": {"width": 70}},
        {"language": "rust", "code": 'fn main() {\n    println!("a");\n    panic!("no");\n}'},
        {"language": "rust", "code": "fn main() {\n    let a: u8 = true;\n}"},
    ]:
        assert comparable(in_page(request)) == comparable(client.post("/v1/runs", request).json)
    assert sorted(host.relayed[0]) == ["code", "files", "language", "pure"]
