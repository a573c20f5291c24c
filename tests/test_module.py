"""The language `wasm`: a WASI module of the user's."""

import re
import subprocess

import pytest

from support import ROOT, assemble, cloche, envelope_of, error, result, run, tagged, tagged_bytes

PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    char word[16], line[16];
    fscanf(fopen("in.txt", "r"), "%15s", word);
    scanf("%15s", line);
    printf("%s %s %s %s %d\n", argv[1], getenv("A"), word, line, fopen("/etc/passwd", "r") == NULL);
    fputs("left", fopen("/sandbox/output/out.txt", "w"));
    return argc == 2 ? 0 : 3;
}
"""


def module(body):
    return assemble(f"(module {body})")


def test_a_c_program(tmp_path):
    compiler = re.search(r'WASM_COMPILER "(.*)"', (ROOT / "build/dependencies.cmake").read_text())[1].split(";")
    subprocess.run([*compiler, "-xc", "-", "-o", "a.wasm"], input=PROGRAM.encode(), check=True)
    fields = {"files": {"in.txt": "file", "output/.keep": ""}, "stdin": "line", "env_variables": ["A=env"]}
    code = tagged_bytes((tmp_path / "a.wasm").read_bytes())
    envelope = run(code, None, args=["arg"], **fields)
    assert (envelope["success"], envelope["stdout"]) == (True, "arg env file line 1\n")
    assert envelope["files"]["out.txt"] == "left"
    assert run(code, "wasm", args=["a", "b"], **fields)["execution"]["exit_code"] == 3
    assert envelope_of(cloche("run", "a.wasm", "--json"))["execution"]["language"] == "wasm"


def test_an_entry_takes_and_returns_numbers():
    code = module("""(func (export "f") (param i64 f64) (result i64 f64 f32)
                       (i64.add (local.get 0) (i64.const 1)) (local.get 1) (f32.const inf))""")
    assert result(code, "wasm", entry="f", args=[2**60, 0.5]) == [2**60 + 1, 0.5, tagged("float", "inf")]
    assert "2 numbers" in error(code, "wasm", entry="f", args=[1])["message"]
    assert "no function named g" in error(code, "wasm", entry="g")["message"]


START = '(func (export "_start") {})'


@pytest.mark.parametrize(
    ("body", "error_type", "words"),
    [
        (START.format("unreachable"), "crashed", "unreachable"),
        ("(memory 1)" + START.format("(drop (i32.load (i32.const 65536)))"), "crashed", "out of bounds"),
        ("(memory 1)" + START.format("(drop (i64.load offset=4294967295 (i32.const -1)))"), "crashed", "out of bounds"),
        ('(func $f (export "_start") (call $f))', "crashed", "stack"),
        (START.format("(loop (br 0))"), "timeout", "300 ms"),
        ("(func $spin (loop (br 0))) (start $spin)" + START.format(""), "timeout", "300 ms"),
        ("(memory 2000)" + START.format(""), "memory_limit", "64 MB"),
        ("(memory 1)" + START.format("(drop (memory.grow (i32.const 2000)))"), "memory_limit", "64 MB"),
        ("(table 100000000 funcref)" + START.format(""), "syntax_error", "table"),
        ('(import "env" "system" (func))' + START.format(""), "syntax_error", "system"),
        ("(memory 1) (memory 1)" + START.format(""), "syntax_error", "memor"),
        ("(memory 1 1 shared)" + START.format(""), "syntax_error", "thread"),
        ("", "task_error", "_start"),
    ],
)
def test_failure(body, error_type, words):
    envelope = run(module(body), "wasm", timeout="300ms", cpu="10s", ram="64MB")
    assert envelope["error"]["error_type"] == error_type
    assert words in envelope["error"]["message"]
    assert envelope["execution"]["teardown"] == "verified"


def test_what_is_not_a_module():
    assert error(tagged_bytes(b"\0asm\1\0\0\0junk"), "wasm")["error_type"] == "syntax_error"
    assert error("(module)", "wasm")["error_type"] == "invalid_request"


def test_precompiled_machine_code_is_never_loaded():
    compiled = (ROOT / "build/libexec/cloche/javascript.cwasm").read_bytes()
    assert error(tagged_bytes(compiled), "wasm")["error_type"] == "syntax_error"


def test_an_address_outside_the_memory_is_a_fault_for_the_guest():
    code = module("""(import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
                     (memory 1)
                     (func (export "f") (param i32 i32) (result i32) (call $random (local.get 0) (local.get 1)))""")
    answers = [result(code, "wasm", entry="f", args=span) for span in ([65535, 1], [65535, 2], [-1, 2], [1, -1])]
    assert answers == [0, 21, 21, 21]


def test_no_descriptor_is_a_socket():
    code = module("""(import "wasi_snapshot_preview1" "sock_shutdown" (func $shut (param i32 i32) (result i32)))
                     (memory 1)
                     (func (export "f") (param i32) (result i32) (call $shut (local.get 0) (i32.const 1)))""")
    not_a_socket, bad_descriptor = 57, 8
    assert [result(code, "wasm", entry="f", args=[fd]) for fd in (1, 99)] == [not_a_socket, bad_descriptor]
