"""The examples, in both places, and what the workbench makes of a run."""

import json

import pytest
from playwright.sync_api import expect

from support import ROOT

PLACES = pytest.mark.parametrize("place", ["In this page", "On the supervisor"])
PLATE = ROOT / "examples/mounting-plate"


@PLACES
def test_the_plate_is_drawn(rust, console, place):
    console.run_in(place)
    console.page.get_by_label("Input").fill('{"thickness": 7}')
    console.run()
    expect(console.status).to_contain_text(place.lower())
    assert any(url.endswith("api/runs") for url in console.requests) == (place == "On the supervisor")
    graph = console.group("The graph mounting-plate")
    expect(graph.locator(".node")).to_have_count(10)
    expect(graph.locator(".node", has_text="parameter")).to_contain_text("value 7")
    wires = graph.locator(".wire").count()
    console.button("Show JSON").click()
    assert console.group("Result").inner_text().count('"wire"') == wires > 0

    console.button("design.ts").click()
    console.write('throw new Error("from the second file");')
    console.run("task error")
    expect(console.output).to_contain_text("from the second file")

    for language in ("Python", "Rust"):
        console.choose(f"The plate in {language}")
        console.run()
        expect(graph.locator(".node")).to_have_count(10)


@PLACES
def test_the_small_examples_run(console, place):
    console.run_in(place)
    console.choose("A table")
    console.run()
    expect(console.group("Table").get_by_role("columnheader")).to_have_text(["month", "paid", "interest", "owed"])
    expect(console.group("Table").get_by_role("row").nth(1).get_by_role("cell")).to_have_text(
        ["1", "1032.80", "60.00", "11027.20"]
    )

    console.choose("A plot")
    console.run()
    expect(console.output.get_by_role("img")).to_have_js_property("naturalWidth", 600)

    console.choose("HTML")
    console.run()
    expect(console.output.frame_locator("iframe").locator("td.sun").first).to_have_css("color", "rgb(11, 117, 105)")

    console.choose("A memory limit")
    console.run("memory limit")
    expect(console.group("Standard output")).to_contain_text("holding 8 MB")

    console.choose("Streamed lines")
    console.page.get_by_label("Input").fill("97")
    console.run()
    expect(console.group("Result")).to_have_text('{"steps":118,"highest":9232}')


@PLACES
def test_the_refused_parts_say_why(console, place, site, tmp_path):
    console.run_in(place)
    (tmp_path / "sizes").write_text("60")
    # Each is aimed at something of the test's own.
    for example, name, old, new, reason in [
        ("Code from a string", "eval.ts", "", "", "cannot make code from strings"),
        ("A file of the host's", "file.py", "/etc/passwd", f"{tmp_path}/sizes", "cannot open the file"),
        ("The network", "network.ts", "https://parts.example", site.url, "cannot use the network"),
    ]:
        console.choose(example)
        expect(console.editor).to_contain_text(old)
        console.write((PLATE / "refused" / name).read_text().replace(old, new))
        console.run("denied")
        expect(console.output).to_contain_text(reason)
    console.choose("An endless loop")
    console.run("timeout")
    assert site.visits == []


@PLACES
def test_output_comes_while_it_runs_and_the_run_can_be_stopped(console, place):
    console.run_in(place)
    console.choose("A blank page")
    console.write("import time\nprint('so far', flush=True)\ntime.sleep(1000)")
    console.page.keyboard.press("Control+Enter")
    expect(console.group("Standard output")).to_have_text("so far")
    expect(console.status).to_contain_text("running")
    console.page.keyboard.press("Control+Enter")
    expect(console.status).to_contain_text("cancelled")
    expect(console.group("Standard output")).to_have_text("so far")
    expect(console.editor.locator(".cm-line")).to_have_count(3)
    if place == "On the supervisor":
        console.open_row("Runs")
        expect(console.detail.get_by_role("status")).to_have_text("cancelled")


def test_an_error_marks_its_line_until_that_is_edited(console):
    console.choose("A blank page")
    console.page.get_by_label("Pure").check()
    console.run_python("size = 1\nimport socket\nsize", "denied")
    expect(console.editor.locator(".cm-fault")).to_have_text("import socket")
    hint = console.output.locator(".hint").inner_text()
    expect(console.editor.locator(".cm-remark")).to_contain_text(hint[:100])
    console.write("1")
    expect(console.editor.locator(".cm-fault")).to_have_count(0)


def test_input_and_language_reach_the_run_exactly(console):
    console.choose("A blank page")
    console.page.get_by_label("Input").fill("{width: 60}")
    console.run_python("import cloche\ncloche.input", "invalid request")
    expect(console.output).to_contain_text("The input is not JSON")
    console.page.get_by_label("Input").fill("12345678901234567890123")
    console.page.get_by_label("Language").select_option("JavaScript")
    console.write("cloche.input + 1n")
    console.run()
    expect(console.group("Result")).to_have_text("12345678901234567890124")


def test_a_dataframe_a_png_and_a_file_are_shown(console):
    table = {"$cloche": "table", "value": {"columns": ["a"], "index": ["x", "y"], "rows": [[1], [None]]}}
    console.choose("A blank page")
    console.page.get_by_label("Input").fill(json.dumps(table))
    console.run_python("""
import cloche, os, struct, zlib
chunk = lambda data: struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))
parts = [b"IHDR" + struct.pack(">IIBBBBB", 3, 1, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(bytes(4)), b"IEND"]
cloche.display(b"\\x89PNG\\r\\n\\x1a\\n" + b"".join(map(chunk, parts)), "image/png")
os.makedirs("output", exist_ok=True)
open("output/part.bin", "wb").write(bytes([255, 0]))
open("large", "wb").truncate(17 << 20)
cloche.input""")
    expect(console.group("Table").locator("th, td")).to_have_text(["index", "a", "x", "1", "y", "null"])
    expect(console.output.get_by_role("img")).to_have_js_property("naturalWidth", 3)
    with console.page.expect_download() as download:
        console.button("Download part.bin").click()
    assert download.value.path().read_bytes() == bytes([255, 0])
    expect(console.group("Files omitted").locator("td")).to_have_text(["large", "17 MB"])


def test_a_graph_is_checked_before_it_is_drawn(console):
    start = """
wire = lambda node: {"wire": {"node": node, "port": "out"}}
graph = lambda nodes: {"id": "g", "nodes": {k: {"id": k, "type": "t", "inputs": {"a": v}} for k, v in nodes.items()}}
"""
    for code, reason in [
        ("graph({'a': wire('b'), 'b': [wire('a')]})", "is in a cycle"),
        ("graph({'a': wire('constructor')})", '"constructor", which is not there'),
        ("graph({'a': [float('nan')]})", "not finite"),
        ("{'id': 'g', 'nodes': {'a': {'id': 'b', 'type': 't', 'inputs': {}}}}", "has another id"),
        ("graph({str(n): 1 for n in range(20000)})", "it has 20,000 nodes"),
        ("graph({str(n): [wire(str(n - 1)), wire('0')] if n else 1 for n in range(100)})", "too many long wires"),
    ]:
        console.run_python(start + code)
        expect(console.output.locator(".warning")).to_contain_text(reason)
        expect(console.output.locator(".node")).to_have_count(0)
    console.run_python(
        start
        + "graph({'__proto__': 1, **{str(n): [wire('__proto__'), wire(str(n // 3))] if n else 1 for n in range(119)}})"
    )
    expect(console.output.locator(".node")).to_have_count(120)


def test_huge_output_is_shown_a_page_at_a_time(console):
    console.run_python("""
import cloche, sys
print("\\n" * 300_000, "a\\x00" * 2_000_000, "the end")
print("e" * 2_000_000, file=sys.stderr)
cloche.display("<div>" * 100_000, "text/html")
for n in range(500):
    cloche.display(f"<b>{n}</b>", "text/html")
[{"n": n, f"wide {n % 500}": "x"} for n in range(100_000)]""")
    expect(console.group("Standard output")).to_contain_text("the end")
    expect(console.output).to_contain_text("100,000 rows, 501 columns, the first 40 shown")
    expect(console.output).to_contain_text("too much markup")
    assert console.output.locator("*").count() < 30_000
    assert console.output.locator("iframe").count() == 7
    console.group("Pages of Table").get_by_role("button", name="Last").click()
    expect(console.group("Table").get_by_role("row").last).to_contain_text("99999")
