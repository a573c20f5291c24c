"""Rich results, and how the command line saves them."""

import base64
import json
import os
import struct
from pathlib import Path

import pytest
from test_native_python import NATIVE

from support import cloche, run

PLOT = "import matplotlib.pyplot as plt\n"
LEAVES = """import cloche, os
cloche.display(b"\\xff", "image/png"); cloche.display("é", "text/html"); cloche.display(b"x", "application/x-sh")
os.makedirs("output/d"); open("output/d/a\\x1b", "wb").write(b"\\xfe"); open("output/b", "w").write("b")"""


def outputs(code, **fields):
    envelope = run(code, **fields)
    assert (envelope["error"], envelope["stderr"]) == (None, "")
    return [(output["mime"], output["data"]) for output in envelope["outputs"]]


def png_sizes(code):
    pictures = [base64.b64decode(data) for mime, data in outputs(code, **NATIVE) if mime == "image/png"]
    assert all(picture.startswith(b"\x89PNG") for picture in pictures)
    return [struct.unpack(">II", picture[16:24]) for picture in pictures]


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("plt.plot([1]); plt.show(); plt.plot([2]); plt.show(); plt.show()", 2),
        ("import matplotlib; matplotlib.use('Agg'); plt.plot([1]); plt.figure(); plt.plot([2]); plt.show()", 2),
        ("figure, axes = plt.subplots(); figure.show(); axes.plot([1]); figure.show()", 2),
        ("plt.plot([1]); plt.title('$x^2$')", 1),
        ("plt.subplots()[0]", 1),
        ("for n in range(9): plt.plot([n]); plt.pause(0.001)", 1),
        ("plt.plot([1]); plt.savefig('a.png')", 0),
        ("plt.plot([1]); plt.close(); plt.figure(); 1", 0),
    ],
)
def test_figures(code, count):
    assert len(png_sizes(PLOT + code)) == count


def test_a_figure_is_shown_though_the_template_had_no_matplotlib_and_the_code_fails():
    envelope = run("__import__('matp' + 'lotlib.pyplot').pyplot.plot([1]); 1 / 0", **NATIVE)
    assert (envelope["error"]["line"], [output["mime"] for output in envelope["outputs"]]) == (1, ["image/png"])


def test_images():
    assert png_sizes("from PIL import Image\nImage.new('CMYK', (1, 2)).show()\nImage.new('L', (3, 4))") == [
        (1, 2),
        (3, 4),
    ]


def test_a_table_gives_its_html_when_asked():
    ((mime, data),) = outputs("import cloche, pandas\nd = pandas.DataFrame({'a': [1]})\ncloche.display(d)\nd", **NATIVE)
    assert (mime, "<th>a</th>" in data) == ("text/html", True)


@pytest.mark.parametrize("engine", [{"engine": "wasm"}, NATIVE], ids=["wasm", "process"])
@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("_repr_html_(self): return '<b>'", [("text/html", "<b>")]),
        ("_repr_json_(self): return {'a': 1}, {}", [("application/json", '{"a":1}')]),
        ("_repr_mimebundle_(self, **_): return {'text/html': 'a', 'image/png': 'AA=='}, {}", [("image/png", "AA==")]),
        (
            "_repr_mimebundle_(self, include, exclude): return {'text/plain': 'a', 'a/b+json': [1]}",
            [("a/b+json", "[1]")],
        ),
        ("_repr_mimebundle_(self, **_): return {'not a type': 'a'}", []),
        ("_repr_html_(self): return None", []),
        ("_repr_html_(self): 1 / 0", []),
        ("_repr_html_(self): return '\"' * 9_000_000", []),
    ],
)
def test_a_result_with_a_rich_form_is_displayed(engine, method, expected):
    assert outputs(f"class A:\n  def {method}\nA()", **engine) == expected


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


SAVED = {
    "display-1.png": b"\xff",
    "display-2.html": "é".encode(),
    "display-3.bin": b"x",
    "output/d/a\x1b": b"\xfe",
    "output/b": b"b",
}


def test_what_is_left_is_saved_in_a_private_folder(tmp_path):
    done = cloche("run", "-c", LEAVES + "; 1 / 0", env={"TMPDIR": str(tmp_path)})
    (folder,) = tmp_path.iterdir()
    assert (done.returncode, contents(folder), folder.stat().st_mode & 0o777) == (1, SAVED, 0o700)
    said = {line.removeprefix(f"cloche: saved {folder}/") for line in done.stderr.decode().splitlines()}
    assert said >= {name.replace("\x1b", r"\u001b") for name in SAVED}


@pytest.mark.parametrize("words", [["-c", "1"], ["-c", LEAVES, "--json"]])
def test_no_folder_is_made_unless_needed(tmp_path, words):
    done = cloche("run", *words, env={"TMPDIR": str(tmp_path)})
    assert (done.returncode, done.stderr, os.listdir()) == (0, b"", [])


def test_save_chooses_the_folder_also_with_json():
    done = cloche("run", "-c", LEAVES, "--save", "kept/", "--json")
    assert (len(json.loads(done.stdout)["outputs"]), contents("kept")) == (3, SAVED)
    assert b"saved kept/display-1.png\n" in done.stderr


def test_nothing_is_overwritten_and_no_link_is_followed():
    os.mkdir("kept")
    os.mkdir("elsewhere")
    Path("kept/display-1.png").write_text("mine")
    os.symlink("../elsewhere/new", "kept/display-2.png")
    os.symlink("../elsewhere", "kept/output")
    assert cloche("run", "-c", LEAVES, "--save", "kept").returncode == 0
    kept = contents("kept")
    assert (kept["display-1.png"], kept["display-3.png"], kept["output-2/b"]) == (b"mine", b"\xff", b"b")
    assert os.listdir("elsewhere") == []


def test_a_folder_that_cannot_be_used_is_an_error():
    Path("file").write_text("")
    early = cloche("run", "-c", "print(1)", "--save", "file")
    assert (early.returncode, early.stdout, b"cannot save in the folder file" in early.stderr) == (2, b"", True)
    late = cloche("run", "-c", LEAVES + "\n5", env={"TMPDIR": "file"})
    assert (late.returncode, late.stdout, b"--save" in late.stderr) == (125, b"5\n", True)
