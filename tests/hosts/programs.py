"""Runs in an emulated host, with the wheel's SDK: a working day in a live sandbox on the engine that is named."""

import sys
import urllib.request

import cloche

LIMITS = {"timeout": "300s", "cpu": "300s"}
engine = sys.argv[1]

with cloche.Sandbox(engine=engine, tools={"price": lambda item: {"tea": 3}[item]}, **LIMITS) as box:
    assert box.run("total = 14 * call_tool('price', item='tea')").error is None
    box.write_file("note.txt", b"kept")
    assert box.run("total, open('note.txt').read()").result == [42, "kept"]
    if engine != "vm":
        with box.fork() as copy:
            assert (copy.run("total += 1; total").result, box.run("total").result) == (43, 42)
    if engine != "wasm":
        assert box.exec("cat note.txt | tr a-z A-Z").stdout == "KEPT"
        shell = box.spawn(["bash"], pty=True)
        shell.write("tty; exit\n")
        assert "/dev/pts/" in shell.wait().stdout
        server = box.spawn("python3 -u -m http.server 8000")
        while b"Serving" not in server.read(timeout=300):
            pass
        assert urllib.request.urlopen(box.expose(8000) + "/note.txt", timeout=300).read() == b"kept"
    assert box.run("while True: pass", cpu="1s").error.error_type == "cpu_limit"

hungry = cloche.run("b'x' * 2**29 and 1", engine=engine, ram="100MB", **LIMITS)
assert hungry.error.error_type == "memory_limit", hungry
print("done")
