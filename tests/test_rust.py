"""Rust: the program and its crate, the confined compiler, the caches, and each way in."""

import json
import os
import signal
import struct
from pathlib import Path

import machines
import pytest
from test_packages import hide_landlock
from test_plans import subject_of, waiting, write
from test_replay import record, repeats

from assistants import over_stdio
from authority import approve, enrol
from support import (
    PATIENCE,
    ask,
    batch,
    cloche,
    descendants,
    envelope_of,
    error,
    is_gone,
    output,
    result,
    run,
    started,
    status_of,
    tagged,
    tagged_bytes,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("rust")

ECHO = 'tools.echo = { command = ["cat"], effect = "read" }\n'
HELLO = 'fn main() { println!("hello"); cloche::result(42) }'
NEVER_COMPILES = "#[allow(long_running_const_eval)] const N: () = loop {}; fn main() { N }"


def main(body):
    return f"fn main() {{ {body} }}"


def request(code, **fields):
    return {"code": code, "language": "rust", **fields}


def programs_of(pid, word):
    """The processes beneath one that have this word among their arguments."""
    found = []
    for one in descendants(pid):
        try:
            found += [one] * (word.encode() in Path(f"/proc/{one}/cmdline").read_bytes().split(b"\0"))
        except OSError:
            continue
    return found


def left_in_home():
    return list(Path(os.environ["CLOCHE_HOME"]).glob("compiling/*"))


def test_a_program_has_streams_arguments_variables_and_files(tmp_path):
    write({"data/in.txt": "mounted"})
    code = """
    use std::{env, fs, io};
    fn main() -> io::Result<()> {
        let Some(line) = io::stdin().lines().next() else { return Ok(()) };
        let words: Vec<String> = env::args().collect();
        println!("{} {words:?} {:?}", line?, env::vars().collect::<Vec<_>>());
        eprint!("{}", env::current_dir()?.display());
        print!("{} {}", fs::read_to_string("/data/in.txt")?, fs::read_to_string("given.txt")?);
        fs::write("/data/out.txt", "written")?;
        fs::create_dir("output")?;
        fs::write("output/made.txt", format!("{}", fs::exists("/etc/passwd")?))
    }"""
    fields = {"stdin": "é\nmore", "args": ["a", 1], "env_variables": ["A=b"], "files": {"given.txt": "copied"}}
    envelope = run(code, "rust", allowed_files=["data::/data:rw"], **fields)
    assert envelope["stdout"] == 'é ["main.rs", "a", "1"] [("A", "b")]\nmounted copied', envelope["error"]
    assert (envelope["stderr"], envelope["files"]) == ("/sandbox", {"made.txt": "false"})
    assert (envelope["result"], envelope["execution"]["ended"]) == (None, "returned")
    assert Path("data/out.txt").read_text() == "written"


def test_each_way_of_ending():
    code = """fn deep(n: u64) -> u64 { std::hint::black_box([n; 64])[3] + deep(n + 1) }
    fn main() -> Result<(), String> {
        print!("before");
        cloche::result(1);
        let zero = std::hint::black_box(0usize);
        match cloche::input().as_str().unwrap() {
            "panic" => panic!("no {}", "plate"),
            "index" => drop([1][zero + 1]),
            "overflow" => drop(zero - 1),
            "exit 0" => std::process::exit(0),
            "exit 3" => std::process::exit(3),
            "error" => return Err("bad".into()),
            "stack" => drop(deep(0)),
            "memory" => drop(std::hint::black_box(vec![1u8; 64 << 20])),
            _ => loop { std::hint::black_box(0); },
        }
        Ok(())
    }"""
    ways = ["panic", "index", "overflow", "exit 0", "exit 3", "error", "stack", "memory", "spin", "exit 0"]
    envelopes = batch(*(request(code, input=way, ram="32MB", compute="low") for way in ways))
    errors = [envelope["error"] or {} for envelope in envelopes]
    assert [(failure.get("error_type"), failure.get("line")) for failure in errors] == [
        *[("task_error", line) for line in (7, 8, 9)],
        (None, None),
        *[(kind, None) for kind in ("task_error", "task_error", "crashed", "memory_limit", "fuel_exhausted")],
        (None, None),
    ]
    assert (errors[0]["message"], errors[0]["traceback"]) == ("no plate", "panicked at main.rs:7:24:\nno plate\n")
    assert [envelope["execution"]["exit_code"] for envelope in envelopes[:6]] == [1, 1, 1, 0, 3, 1]
    assert [envelope["result"] for envelope in envelopes[:6]] == [None, None, None, 1, None, None]
    assert {envelope["stdout"] for envelope in envelopes} == {"before"}
    assert (envelopes[0]["execution"]["ended"], envelopes[5]["stderr"]) == ("raised", 'Error: "bad"\n')


@pytest.mark.parametrize(
    ("code", "line", "words"),
    [
        ('```rust\nfn main() {\n    let n: i32 = "one";\n}\n```', 2, "mismatched types: expected `i32`, found `&str`"),
        ("struct A;\nfn main() {\n    assert_eq!(A, A);\n}", 3, "`==`"),
        ("\nuse serde::Serialize;\nfn main() {}", 2, "the only crates are"),
        ("fn helper() {}", 1, "`main` function not found"),
        ('unsafe extern "C" { safe fn nowhere(); }\nfn main() { nowhere() }', None, "link: undefined symbol: nowhere;"),
    ],
)
def test_what_does_not_compile(code, line, words):
    failure = error(code, "rust")
    assert (failure["error_type"], failure["line"]) == ("syntax_error", line)
    assert words in f"{failure['message']}; {failure['hint']}"
    assert not line or f"--> main.rs:{line}:" in failure["traceback"]
    assert (str(machines.CACHE) in json.dumps(failure), left_in_home()) == (False, [])


def test_either_edition_compiles():
    only_2021 = "static mut N: Vec<u8> = vec![]; fn main() { let gen = 1; unsafe { N.push(gen); cloche::result(&N) } }"
    only_2024 = "fn all(v: &[u8]) -> impl Iterator<Item = u8> { v.iter().copied() }\n" + main(
        "cloche::result(all(&[2]).collect::<cloche::Value>())"
    )
    assert [envelope["result"] for envelope in batch(request(only_2021), request(only_2024))] == [[1], [2]]


def test_values_pass_through_exactly():
    deep = []
    for _ in range(254):
        deep = [deep]
    numbers = [0, -1, 2**63, -(2**63), 10**50, 0.1, 60.0, -0.0, 1e300, 5e-324, tagged("float", "-inf")]
    others = [None, True, '\0\n"\\é😀\u2028', {}, {str(n): n for n in range(40, 0, -1)}, tagged_bytes(b"\xff"), deep]
    echoed = result(main("cloche::result(cloche::input())"), "rust", input=[*numbers, *others])
    assert json.dumps(echoed) == json.dumps([*numbers, *others])


def test_values_are_built_read_and_changed():
    code = r"""
    use cloche::{Map, Value, json};
    fn main() {
        let (key, items) = (String::from("k"), vec![1u8, 2]);
        let mut value = json!({"a": [1, -2.5, null, {"b": items}, items.len() + 1, []], key: 0.1f32, (1 + 1): "x",});
        value["new"]["deep"] = (u128::MAX, Some('c'), None::<bool>, f64::NAN).into();
        let mut many: Map = (0..40).map(|n| (n.to_string(), n)).collect();
        many.insert("20", "again");
        assert_eq!((many.remove("3"), many.remove("30"), many.remove("30")), (Some(3.into()), Some(30.into()), None));
        assert!(many.iter().all(|(key, value)| many.get(key) == Some(value)) && many.len() == 38);
        assert!(value["a"][9]["none"].is_null() && value["a"][0].as_f64() == Some(1.0) && value[&key].as_i64().is_none());
        assert_eq!(r#" {"y": "\ud83d\ude00\/", "x": 1e2} "#.parse(), Ok(json!({"x": 100.0, "y": "😀/"})));
        for bad in ["", "[1,]", "{\"a\":1,}", "01", "1.", "nul", "\"\\ud83d\"", "\"\\é\"", "[1] 2", &"[".repeat(9999)] {
            assert!(bad.parse::<Value>().is_err(), "{bad}");
        }
        cloche::result((value, std::collections::HashMap::from([("z", 1), ("y", 2)])));
    }"""
    built = {"a": [1, -2.5, None, {"b": [1, 2]}, 3, []], "k": 0.1, "2": "x"}
    built["new"] = {"deep": [2**128 - 1, "c", None, tagged("float", "nan")]}
    assert json.dumps(result(code, "rust")) == json.dumps([built, {"y": 2, "z": 1}])


@pytest.mark.parametrize("call", ['cloche::call_tool("pay", ()).unwrap();', 'cloche::call_tool("pay", ())?;'])
def test_tools_answer_and_a_refusal_that_is_not_handled_is_denied(call):
    code = f"""fn main() -> Result<(), Box<dyn std::error::Error>> {{
        let refusal = cloche::call_tool("other", ()).unwrap_err();
        println!("{{}} {{}}", cloche::call_tool("echo", cloche::json!({{"n": cloche::input()}}))?, refusal.is_denied());
        {call}
        Ok(())
    }}"""
    envelope = run(code, "rust", policy=ECHO, input=7)
    assert (envelope["stdout"], envelope["error"]["error_type"]) == ('{"n":7} true\n', "denied")
    assert envelope["error"]["message"] == envelope["execution"]["denials"][1]["message"]


MODULES = {
    "design.rs": "pub mod shapes; pub mod inner { pub mod deep; }",
    "design/shapes/mod.rs": 'pub const N: u8 = include!("../../n.rs");',
    "design/inner/deep.rs": 'pub fn fail() {\n\n panic!("deep") }',
    "lib/other name.rs": "pub mod r#type;",
    "lib/type.rs": "pub const N: u8 = 2;",
    "n.rs": "40",
}
USES_MODULES = r"""
/* /* mod hidden; */ mod hidden; */ // mod hidden;
const S: [&str; 2] = ["\" mod hidden;", r#"" mod hidden; "#]; const C: [char; 3] = ['"', '\'', 'é'];
fn same<'a>(text: &'a str) -> &'a str { text }
mod design;
#[path = "lib/other name.rs"] pub(crate) mod other;
fn main() { print!("{}", design::shapes::N + other::r#type::N); design::inner::deep::fail() }
"""


def test_modules_are_found_in_files_and_beside_a_file():
    write({f"app/{name}": text for name, text in (MODULES | {"-my part.rs": USES_MODULES}).items()})
    for envelope in batch(request(USES_MODULES, files=MODULES), {"file": "app/-my part.rs"}):
        assert (envelope["stdout"], envelope["error"]["line"]) == ("42", 3), envelope["error"]
        assert "design/inner/deep.rs:3:" in envelope["error"]["traceback"]
    assert output(main('print!(include_str!("a.txt"))'), "rust", files={"a.txt": "text"}) == "text"


def test_a_plan_freezes_the_modules_that_are_reached():
    enrol()
    write({f"app/{name}": text for name, text in (MODULES | {"a.rs": USES_MODULES, "hidden.rs": ""}).items()})
    with waiting("app/a.rs") as (plan, finish):
        assert json.loads(subject_of(plan)["imports"]["text"]) == MODULES
        assert "toolchain" in subject_of(plan)["runtime"]["sha256"]
        write({"app/n.rs": "0"})
        approve(plan)
        assert finish()["stdout"] == "42"


def test_the_compiler_sees_no_host_file_nor_whether_it_exists(tmp_path):
    write(dict.fromkeys(["secret.rs", "app/secret.txt", "app/.secret.rs", "secret/x.rs"], "PRIVATE"))
    Path("app/secret_link.rs").symlink_to("../secret.rs")
    names = [f"{tmp_path}/@.rs", "../@.rs", "@.txt", ".@.rs", "@_link.rs", f"{'../' * 20}{tmp_path}/@.rs"]
    code = "".join(f'const _: &str = include_str!("{name}");\n' for name in names)
    reads = code + 'const _: &[u8] = include_bytes!("/proc/self/environ"); fn main() {}'
    for source, count in (reads, len(names) + 1), (f'#[path = "{tmp_path}/@"] mod a {{ mod x; }} fn main() {{}}', 1):
        said = []
        for word in "secret", "absent":
            write({"app/a.rs": source.replace("@", word)})
            failure = envelope_of(cloche("run", "--json", "app/a.rs"))["error"]
            said.append(failure["traceback"].replace(word, "@"))
        assert said[0] == said[1]
        assert (said[0].count("--> a.rs"), "PRIVATE" in said[0]) == (count, False)


def test_the_compiler_sees_no_variable_and_the_module_no_more_source():
    head = b'{"id":1,"kind":"source","path":"other.rs","wait":true}'
    frame = struct.pack("<III", len(head) + 8, 6, len(head)) + head + bytes(4)
    code = f"""use std::{{io::*, os::fd::*}};
    fn main() {{
        let mut channel = std::mem::ManuallyDrop::new(unsafe {{ std::fs::File::from_raw_fd(6) }});
        let mut reply = [0; 999];
        cloche::input();
        channel.write_all(&{list(frame)}).unwrap();
        let length = channel.read(&mut reply).unwrap();
        cloche::result((option_env!("PATH"), option_env!("A"), &*String::from_utf8_lossy(&reply[..length])));
    }}"""
    write({"a.rs": code, "other.rs": "PRIVATE"})
    path, given, reply = envelope_of(cloche("run", "--json", "--env", "A=b", "a.rs"))["result"]
    assert (path, given, '"error":"missing"' in reply) == (None, None, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_compiler_is_confined_and_ends_with_its_run(number):
    with started("run", "--json", "--timeout", "100s", "--lang", "rust", "-c", NEVER_COMPILES) as process:
        wait_until(lambda: programs_of(process.pid, "--crate-name=main"))
        (rustc,) = programs_of(process.pid, "--crate-name=main")
        status = status_of(rustc)
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
        assert Path(f"/proc/{rustc}/environ").read_bytes() == b""
        everyone = descendants(process.pid)
        process.send_signal(number)
        said = process.communicate(timeout=PATIENCE)[0]
    wait_until(lambda: all(map(is_gone, everyone)))
    if number == signal.SIGINT:
        assert json.loads(said)["error"]["error_type"] == "cancelled"
    else:
        assert result(HELLO, "rust") == 42
    assert left_in_home() == []


@pytest.mark.resources
@pytest.mark.parametrize(
    ("code", "fields", "kinds"),
    [
        (NEVER_COMPILES, {"timeout": "1s"}, {"timeout", "cpu_limit"}),
        ("static A: [u8; 1 << 30] = [1; 1 << 30];" + main("std::hint::black_box(&A);"), {}, {"memory_limit"}),
        ("mod a;" * 5000, {}, {"invalid_request"}),
        ("mod a {" * 5000, {}, {"invalid_request"}),
    ],
    ids=["time", "memory", "files", "depth"],
)
def test_the_compiler_is_bounded(code, fields, kinds):
    assert error(code, "rust", **fields)["error_type"] in kinds


def test_without_landlock_nothing_is_compiled():
    words = ["run", "--json", "--allow-weaker", "--lang", "rust", "-c", HELLO]
    failure = envelope_of(cloche(*words, preexec_fn=hide_landlock))["error"]
    assert (failure["error_type"], "needs Landlock" in failure["message"]) == ("unavailable", True)


def test_pure_code_is_denied_what_reaches_out():
    tries = [
        'std::fs::read("a").ok();',
        'use std::net::TcpStream as Wire; Wire::connect("a.test:80").ok();',
        'std::process::Command::new("sh").status().ok();',
        'std::env::var("HOME").ok();',
    ]
    others = ['std::path::Path::new("a.txt").exists();', 'cloche::call_tool("echo", ()).unwrap();', "let n: u8 = 0.5;"]
    allowed = '#[derive(Debug)] struct Command; cloche::result(format!(r#"{Command:?} std::fs"#));'
    *failed, fine = batch(*(request(main(f"\n{body}\n"), pure=True) for body in [*tries, *others, allowed]))
    errors = [envelope["error"] for envelope in failed]
    for body, failure in zip(tries, errors, strict=False):
        assert (failure["error_type"], failure["line"]) == ("denied", 2)
        assert failure["message"].endswith(body)
        assert "cloche::input" in failure["hint"]
    assert [(failure["error_type"], failure["message"]) for failure in errors[len(tries) :]] == [
        ("denied", "pure code cannot open the file a.txt"),
        ("denied", "pure code cannot call the tool echo"),
        ("syntax_error", "mismatched types: expected `u8`, found floating-point number"),
    ]
    assert fine["result"] == "Command std::fs"


def test_the_cache_knows_modules_and_purity():
    write({"a.rs": "mod b;" + main('std::fs::exists("x").ok(); cloche::result(b::N)'), "b.rs": "pub const N: u8 = 1;"})
    with started("batch", "-", "--jobs", 1) as process:
        assert ask(process, {"file": "a.rs"})["result"] == 1
        write({"b.rs": "pub const N: u8 = 2;"})
        assert ask(process, {"file": "a.rs"})["result"] == 2
        assert ask(process, {"file": "a.rs", "pure": True})["error"]["error_type"] == "denied"


def test_a_repeated_run_compiles_nothing_and_starts_clean():
    code = """static mut COUNT: u32 = 7;
    fn main() { unsafe {
        let page = (std::arch::wasm32::memory_grow(0, 1) << 16) as *mut u32;
        let below_stack = 4096 as *mut u32;
        cloche::result((COUNT, page.read_volatile(), below_stack.read_volatile(), std::fs::exists("/tmp/a").unwrap()));
        for word in [&raw mut COUNT, page, below_stack] { word.write_volatile(1) }
        std::fs::write("/tmp/a", "").unwrap();
    } }"""
    with started("batch", "-", "--jobs", 1) as process:
        assert ask(process, request(code))["result"] == [7, 0, 0, False]
        (worker,) = programs_of(process.pid, "rust")
        assert ask(process, request(HELLO))["result"] == 42
        (spare,) = set(programs_of(process.pid, "rust")) - {worker}
        # Nothing can be compiled now.
        compiling = Path(os.environ["CLOCHE_HOME"], "compiling")
        compiling.rmdir()
        compiling.touch()
        assert ask(process, request(main("")))["error"]["error_type"] == "unavailable"
        for _ in range(3):
            assert ask(process, request(code))["result"] == [7, 0, 0, False]
            assert ask(process, request(HELLO))["result"] == 42
        assert not is_gone(worker)
        assert not is_gone(spare)
        assert len(programs_of(process.pid, "rust")) <= 3
        assert int(status_of(worker)["Seccomp_filters"]) == int(status_of(process.pid)["Seccomp_filters"]) + 2


def test_tokens_share_no_module_or_worker(server):
    first, second = server.client(), server.client()
    assert first.run(HELLO, language="rust")["result"] == 42
    compiling = Path(os.environ["CLOCHE_HOME"], "compiling")
    compiling.rmdir()
    compiling.touch()
    assert first.run(HELLO, language="rust")["result"] == 42
    assert second.run(HELLO, language="rust")["error"]["error_type"] == "unavailable"


def test_a_seed_repeats_and_a_recording_replays(monkeypatch):
    code = main("""use std::hash::*;
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        cloche::result((RandomState::new().hash_one(1), now))""")
    results = [envelope["result"] for envelope in batch(*(request(code, seed=seed) for seed in (1, 1, 2, None, None)))]
    assert results[0] == results[1]
    assert len({number for number, _ in results}) == 4
    envelope = record(code, "rust")
    monkeypatch.setenv("CLOCHE_CACHE", os.path.abspath("empty"))
    repeats(envelope)


def test_the_server_compiles_a_module_that_runs_anywhere(server):
    client = server.client()
    answer = client.post("/v1/compile", request(HELLO))
    assert (answer.status, answer.headers["Content-Type"]) == (200, "application/wasm")
    envelope = run(tagged_bytes(answer.body), "wasm")
    assert (envelope["stdout"], envelope["result"]) == ("hello\n", 42)
    assert os.environ["CLOCHE_HOME"].encode() not in answer.body
    assert str(machines.CACHE).encode() not in answer.body

    failure = client.post("/v1/compile", request("\nfn main() { 1 }")).expect(200)["error"]
    assert (failure["error_type"], failure["line"]) == ("syntax_error", 2)
    assert client.post("/v1/compile", {"code": "1"}).refusal == (400, "invalid_request")
    assert client.post("/v1/compile", request(HELLO, entry="f")).refusal == (400, "invalid_request")
    assert client.post("/v1/compile", {"file": "a.rs"}).refusal == (403, "denied")
    assert client.post("/v1/compile", request(HELLO, timeout="9h")).refusal == (403, "denied")
    assert client.post("/v1/compile", request(HELLO), headers={"Authorization": None}).refusal == (401, "unauthorized")
    for policy in 'approval = "every-run"', 'engines = ["process"]':
        assert server.client(policy).post("/v1/compile", request(HELLO)).refusal == (403, "denied")


def test_an_assistant_is_offered_rust():
    with over_stdio(ECHO) as assistant:
        assert "cloche::call_tool" in assistant.description()
        assert assistant.run(HELLO, language="rust")["result"] == 42


def test_doctor_and_a_run_say_how_to_install_it(tmp_path, monkeypatch):
    def trial():
        return next(one for one in json.loads(cloche("doctor", "--json").stdout) if one["language"] == "rust")

    monkeypatch.setenv("CLOCHE_CACHE", str(tmp_path / "a cache"))
    failure = error(HELLO, "rust")
    assert (failure["error_type"], failure["hint"]) == ("unavailable", "install it with: cloche rust install")
    assert (trial()["status"], trial()["hint"]) == ("unavailable", failure["hint"])

    store = tmp_path / "a cache/rust/v1"
    store.mkdir(parents=True)
    (store / "debian").symlink_to(machines.CACHE / "rust/v1/debian")
    installed = json.loads(cloche("rust", "install", "--json").stdout)
    assert (trial()["status"], trial()["runtime"]) == ("ok", f"rustc {installed['rustc']}")
    assert cloche("rust", "install").stderr == b""


def test_a_toolchain_of_the_users_own_must_have_the_target(tmp_path, monkeypatch):
    monkeypatch.setenv("CLOCHE_CACHE", str(tmp_path / "cache"))
    write({"rustc": f"#!/bin/sh\necho {tmp_path}"})
    os.chmod("rustc", 0o755)
    done = cloche("rust", "install", "--rustc", "./rustc")
    assert (done.returncode, b"rustup target add wasm32-wasip1" in done.stderr) == (125, True)
